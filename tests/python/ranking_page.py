"""Runs the commands and the Python of docs/ranking.md, in the current folder."""

import re
import shlex
from pathlib import Path

import numpy as np

PAGE = (Path(__file__).resolve().parents[2] / "docs/ranking.md").read_text()
BEFORE_RAY, WITH_RAY = PAGE.split("## Serve it with Ray")


def run_blocks(text, names, command):
    """`names` are the Python's globals, and `command` gets the words after `tilewright`."""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(block, names)
        if language == "sh":
            for program, *words in map(shlex.split, block.splitlines()):
                assert program == "tilewright"
                command(*words)


def assert_tensorflows_scores(names):
    expected = names["ranker"].serve(names["examples"])["score"]
    np.testing.assert_allclose(names["scores"], expected, rtol=1e-5)
