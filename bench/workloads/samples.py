"""Seeded inputs for text and image models."""

import numpy as np

from case_files import Arrays

TEXT_SHAPES = ((1, 16), (2, 77), (8, 128))


def images(name: str, batch: int, seed: int) -> Arrays:
    return {name: np.random.default_rng(seed).standard_normal((batch, 3, 224, 224), np.float32)}


def tokens(batch: int, length: int) -> Arrays:
    """Random words of BERT's vocabulary. The last of several rows is half padding."""
    ids = np.random.default_rng(length).integers(1000, 30_000, (batch, length))
    mask = np.ones_like(ids)
    if batch > 1:
        mask[-1, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask}
