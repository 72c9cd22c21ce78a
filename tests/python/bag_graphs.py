"""What the tests of embedding bags share."""

import re

import numpy as np


def load_with_graph(tilewright, path, folder, **options):
    """A model, and the text of its graph after the last pass."""
    model = tilewright.load(path, dump_ir=folder / "ir", threads=2, **options)
    return model, max((folder / "ir").rglob("*own_outputs*")).read_text()


def library_calls(graph):
    return re.findall(r"= call '(\w+)'", graph)


def random_table(rows, width, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (rows, width)).astype(np.float32)
