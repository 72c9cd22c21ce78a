#!/usr/bin/env python3
"""Run the commands of docs/tutorial.md, and check that they print what it shows.

Needs build/tilewright and the tutorial's models in build/workloads. The `sh` blocks run in one
shell. Each line of a `text` block must be in the output of the block before it, but for what
depends on the machine: numbers, spacing and which limit binds a kernel.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NEXT_BLOCK = "-- next block --"


def pattern_of(line: str) -> str:
    """What is left of a line without its measurements."""
    if line.startswith(("Roofline:", "exit status")):
        return line.partition(":")[0]
    line = re.sub(r"[-+]?\b\d+(\.\d+)?\b|\b(compute|memory|us|ms)\b", "#", line)
    return " ".join(line.split())


def main() -> int:
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    commands: list[str] = []
    shown: list[str] = []
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```$", tutorial, re.MULTILINE | re.DOTALL):
        if language == "sh":
            commands.append(block)
            shown.append("")
        elif language == "text":
            shown[-1] += block

    shutil.rmtree(ROOT / "build/tutorial", ignore_errors=True)
    done = subprocess.run(
        ["bash", "-euc", f"echo '{NEXT_BLOCK}'\n".join(commands)],
        cwd=ROOT,
        env={**os.environ, "TILEWRIGHT_TUNING_DB": "off"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    outputs = done.stdout.split(NEXT_BLOCK)
    if done.returncode != 0:
        print(f"FAIL, with exit {done.returncode}:\n{commands[len(outputs) - 1]}{done.stderr}")
        return 1
    failed = 0
    for command, text, output in zip(commands, shown, outputs, strict=True):
        printed = {"", *map(pattern_of, output.splitlines())}
        if missing := [line for line in text.splitlines() if pattern_of(line) not in printed]:
            print(f"FAIL:\n{command}did not print:", *missing, "but:", output, sep="\n")
            failed += 1
    print(f"tutorial: {len(commands) - failed} steps passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
