"""What the check on a GPU has found so far, kept on disk so that a run may be cut short."""

import json
import threading
from pathlib import Path

Result = float | str
"""A P50 in milliseconds, PASSED, or a sentence that says what happened instead."""

PASSED = "passed"
FAILED = "FAILED: "
NO_TIME = "out of time"


class Journal:
    """Writes `results.json` anew after each result, and adds long messages to `log.txt`."""

    def __init__(self, folder: Path, facts: dict[str, str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "log.txt").write_text("")
        self.folder = folder
        self.facts = facts
        self.stages: dict[str, dict[str, Result]] = {}
        self.lock = threading.Lock()
        self.save()

    def save(self) -> None:
        unfinished = self.folder / "results.part"
        unfinished.write_text(json.dumps(self.facts | {"stages": self.stages}, indent=1) + "\n")
        unfinished.replace(self.folder / "results.json")

    def record(self, stage: str, name: str, result: Result) -> None:
        with self.lock:
            if isinstance(result, str) and "\n" in result:
                with (self.folder / "log.txt").open("a") as log:
                    log.write(f"== {stage}: {name}\n{result}\n")
                result = f"{result.splitlines()[0][:200]} (see log.txt)"
            self.stages.setdefault(stage, {})[name] = result
            self.save()
            if result != PASSED:
                print(f"  {name}: {result if isinstance(result, str) else f'{result:.4g} ms'}")

    def get(self, stage: str, name: str) -> Result | None:
        return self.stages.get(stage, {}).get(name)

    def has_any(self, outcome: str) -> bool:
        results = (result for stage in self.stages.values() for result in stage.values())
        return any(str(result).startswith(outcome) for result in results)

    def tally(self, stage: str) -> str:
        results = [str(result) for result in self.stages.get(stage, {}).values()]
        failed = sum(result.startswith(FAILED) for result in results)
        passed = results.count(PASSED)
        return f"{passed} passed, {failed} failed, {len(results) - passed - failed} not run"
