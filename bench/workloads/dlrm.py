"""DLRM, with 26 tables of 150,000 rows by 64 (998 MB), and 1 to 40 ids in a bag."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from case_files import Arrays, write_summary
from torch_export import OpenAxes, export, trace, write_torch_answers

TABLES, ROWS, WIDTH, LARGEST_BAG, DENSE_FEATURES = 26, 150_000, 64, 40, 13
OFFSETS_OF = {f"ids{table}": f"off{table}" for table in range(TABLES)}
BATCHES, EXAMPLE_BATCH = (1, 256), 4


def _perceptron(*widths: int) -> list[nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]


class _Dlrm(nn.Module):
    """Takes the dense features, and then the ids and offsets of each table."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(7)
        tables = (torch.empty(ROWS, WIDTH).uniform_(-0.1, 0.1) for _ in range(TABLES))
        self.bags = nn.ModuleList(nn.EmbeddingBag.from_pretrained(t, mode="sum") for t in tables)
        self.bottom = nn.Sequential(*_perceptron(DENSE_FEATURES, 512, 256, WIDTH))
        pairs = TABLES * (TABLES + 1) // 2
        self.top = nn.Sequential(
            *_perceptron(WIDTH + pairs, 512, 256), nn.Linear(256, 1), nn.Sigmoid()
        )
        rows, columns = torch.tril_indices(TABLES + 1, TABLES + 1, -1)
        self.register_buffer("rows", rows)
        self.register_buffer("columns", columns)

    def pooled(self, *sparse: Tensor) -> list[Tensor]:
        return [bag(*sparse[2 * i : 2 * i + 2]) for i, bag in enumerate(self.bags)]

    def forward(self, *inputs: Tensor) -> Tensor:
        dense = self.bottom(inputs[0])
        features = torch.stack([dense, *self.pooled(*inputs[1:])], 1)
        products = torch.bmm(features, features.transpose(1, 2))[:, self.rows, self.columns]
        return self.top(torch.cat([dense, products], 1))


class _PaddedDlrm(_Dlrm):
    def pooled(self, *sparse: Tensor) -> list[Tensor]:
        ids, mask = sparse
        return [
            (nn.functional.embedding(ids[:, i], bag.weight) * mask[:, i, :, None]).sum(1)
            for i, bag in enumerate(self.bags)
        ]


def _padded_request(batch: int) -> Arrays:
    rng = np.random.default_rng(batch)
    dense = rng.standard_normal((batch, DENSE_FEATURES), np.float32)
    mask = np.arange(LARGEST_BAG) < rng.integers(1, LARGEST_BAG + 1, (batch, TABLES, 1))
    ids = rng.integers(0, ROWS, mask.shape)
    return {"dense": dense, "ids": ids * mask, "mask": mask.astype(np.float32)}


def _ragged_request(batch: int) -> Arrays:
    padded = _padded_request(batch)
    request = {"dense": padded["dense"]}
    for table, (ids, offsets) in enumerate(OFFSETS_OF.items()):
        mask = padded["mask"][:, table] > 0
        request[ids] = padded["ids"][:, table][mask]
        request[offsets] = np.cumsum(mask.sum(1)) - mask.sum(1)
    return request


def _open_axes(example: Arrays) -> OpenAxes:
    return {name: {0: f"n_{name}" if name in OFFSETS_OF else "batch"} for name in example}


def ragged_module() -> nn.Module:
    """What PyTorch runs in the race."""
    return _Dlrm()


def _write_ragged_answers(folder: Path, model: _Dlrm) -> None:
    write_torch_answers(folder, {f"b{n}": _ragged_request(n) for n in BATCHES}, model, "score")
    write_summary(folder, offsets_of=OFFSETS_OF, pytorch="dlrm.ragged_module")


def dlrm(folder: Path) -> None:
    """EmbeddingBag on ids and offsets, through torch.export."""
    model, example = _Dlrm(), _ragged_request(EXAMPLE_BATCH)
    export(model, example, folder / "model.onnx", "score", _open_axes(example))
    _write_ragged_answers(folder, model)


def dlrm_legacy(folder: Path) -> None:
    """The same, through the TorchScript exporter."""
    model, example = _Dlrm(), _ragged_request(EXAMPLE_BATCH)
    axes = {**_open_axes(example), "score": {0: "batch"}}
    trace(model, example, folder / "model.onnx", ["score"], axes)
    _write_ragged_answers(folder, model)


def dlrm_padded(folder: Path) -> None:
    """The same function, on ids that are padded to the largest bag, with a mask."""
    model, example = _PaddedDlrm(), _padded_request(EXAMPLE_BATCH)
    export(model, example, folder / "model.onnx", "score", _open_axes(example))
    write_torch_answers(folder, {f"b{n}": _padded_request(n) for n in BATCHES}, model, "score")
