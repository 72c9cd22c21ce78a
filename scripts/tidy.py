"""Run clang-tidy on the C++ files of the debug preset, or on those under some paths.

Most of clang-tidy's time goes to the headers that every file includes, so files with the same flags
are checked together, as one translation unit.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ["src", "python", "bench", "tests"]
BATCH = 32

Flags = tuple[str, ...]


def files_by_flags(paths: list[Path]) -> dict[tuple[str, Flags], list[Path]]:
    """Group the sources by their CMake target and their preprocessor flags."""
    groups = defaultdict(list)
    for entry in json.loads((ROOT / "build-debug/compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if not any(source.is_relative_to(path) for path in paths):
            continue
        words = shlex.split(entry["command"])
        flags = [
            word
            for before, word in zip(["", *words], words, strict=False)
            if word.startswith(("-I", "-D", "-std", "-isystem")) or before == "-isystem"
        ]
        target = words[words.index("-o") + 1].partition(".dir/")[0]
        groups[target, tuple(flags)].append(source)
    return groups


def check(flags: Flags, sources: list[Path]) -> str:
    """Return clang-tidy's complaints."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.writelines(f'#include "{source}"  // NOLINT\n' for source in sources)
        unit.flush()
        options = ["--quiet", f"--config-file={ROOT}/.clang-tidy"]
        command = ["clang-tidy-19", *options, unit.name, "--", *flags]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode == 0:
        return ""
    if "clang-diagnostic-error" in done.stdout and len(sources) > 1:
        # Two files may use one private name for different things.
        half = len(sources) // 2
        return check(flags, sources[:half]) + check(flags, sources[half:])
    return done.stdout or done.stderr or f"clang-tidy failed on {sources}"


def main() -> int:
    paths = [Path(path).resolve() for path in sys.argv[1:]] or [ROOT / name for name in FOLDERS]
    batches = [
        (flags, sources[start : start + BATCH])
        for (_, flags), sources in files_by_flags(paths).items()
        for start in range(0, len(sources), BATCH)
    ]
    batches.sort(key=lambda batch: -len(batch[1]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = "".join(pool.map(lambda batch: check(*batch), batches))
    print(complaints, end="")
    print(f"clang-tidy checked {sum(len(sources) for _, sources in batches)} files")
    return int(bool(complaints) or not batches)


if __name__ == "__main__":
    sys.exit(main())
