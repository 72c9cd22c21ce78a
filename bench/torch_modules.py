"""The modules that `torch.compile` is tested and timed on. Their weights are random."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

TABLES, TABLE_ROWS, WIDTH, DENSE, LONGEST_BAG = 8, 20_000, 32, 13, 10
TOKENS = 32


def resnet18() -> nn.Module:
    import torchvision

    module = torchvision.models.resnet18()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.5, 1.5)
    return module


def minilm() -> nn.Module:
    """The architecture of all-MiniLM-L6-v2."""
    import transformers

    sizes = {"hidden_size": 384, "intermediate_size": 1536}
    return transformers.BertModel(transformers.BertConfig(num_hidden_layers=6, **sizes))


def minilm_inputs(batch: int) -> tuple[Tensor, ...]:
    lengths = torch.randint(TOKENS // 2, TOKENS, (batch, 1))
    return torch.randint(30_000, (batch, TOKENS)), (torch.arange(TOKENS) < lengths).long()


def _mlp(*widths: int) -> list[nn.Module]:
    pairs = zip(widths, widths[1:], strict=False)
    return [layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())]


class Dlrm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bags = nn.ModuleList(
            nn.EmbeddingBag(TABLE_ROWS, WIDTH, mode="sum") for _ in range(TABLES)
        )
        self.register_buffer("pairs", torch.tril_indices(TABLES + 1, TABLES + 1, -1))
        self.bottom = nn.Sequential(*_mlp(DENSE, 256, 128, WIDTH))
        self.top = nn.Sequential(*_mlp(WIDTH + self.pairs.shape[1], 256, 128), nn.Linear(128, 1))

    def forward(self, dense: Tensor, *sparse: Tensor) -> Tensor:
        """`sparse` has the ids and then the offsets of each table."""
        x = self.bottom(dense)
        pooled = [bag(sparse[2 * i], sparse[2 * i + 1]) for i, bag in enumerate(self.bags)]
        features = torch.stack([x, *pooled], 1)
        dots = (features @ features.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([x, dots / WIDTH], 1)).sigmoid()


def dlrm_inputs(batch: int) -> tuple[Tensor, ...]:
    inputs = [torch.randn(batch, DENSE)]
    for _ in range(TABLES):
        lengths = torch.randint(2, LONGEST_BAG + 1, (batch,))
        inputs += [torch.randint(TABLE_ROWS, (int(lengths.sum()),)), lengths.cumsum(0) - lengths]
    return tuple(inputs)


Inputs = Callable[[int], tuple[Tensor, ...]]

MODULES: dict[str, tuple[Callable[[], nn.Module], Inputs, tuple[int, ...]]] = {
    "resnet18": (resnet18, lambda batch: (torch.randn(batch, 3, 224, 224),), (1, 4, 16)),
    "minilm": (minilm, minilm_inputs, (1, 4, 16)),
    "dlrm": (Dlrm, dlrm_inputs, (1, 32, 512)),
}
"""How to make each module and its inputs, and its batch sizes."""
