"""PyTorch models with the structure and sizes of four of the workloads, and random weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

Inputs = dict[str, Tensor]
"""By name, in the order in which `forward` takes them."""

FIELD_GROUPS = ((48, 16), (48, 16), (48, 8))  # How many fields, and how wide.
SEQUENCE_WIDTHS = (896, 448, 224)
STEPS, ITEM, COUNTERS, CROSSED, SCENES, TOKENS, TOKEN, TASKS = 19, 64, 64, 24, 12, 8, 160, 32


def feed_forward(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class SceneNorm(nn.Module):
    """Normalises rows, then picks a scene's scale and shift with a chain of selections."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scales = nn.Parameter(1 + 0.2 * torch.randn(SCENES, width))
        self.shifts = nn.Parameter(0.2 * torch.randn(SCENES, width))

    def forward(self, x: Tensor, scene: Tensor) -> Tensor:
        x = functional.layer_norm(x, (int(self.scales.shape[1]),))
        for row in range(SCENES):
            x = torch.where(scene == row, self.scales[row] * x + self.shifts[row], x)
        return x


class Behaviour(nn.Module):
    """Mixes a sequence of items, and pools it by attention to the target."""

    def __init__(self, width: int, target_width: int) -> None:
        super().__init__()
        self.project, self.query = nn.Linear(width, ITEM), nn.Linear(target_width, ITEM)
        self.mix, self.norm = nn.Linear(STEPS, STEPS), nn.LayerNorm(ITEM)
        self.feed_forward = feed_forward(ITEM)

    def forward(self, items: Tensor, length: Tensor, target: Tensor) -> Tensor:
        mask = torch.arange(STEPS, device=items.device) < length
        x = self.project(items) * mask.unsqueeze(-1).to(items.dtype)
        x = self.norm(x + functional.gelu(self.mix(x.transpose(1, 2))).transpose(1, 2))
        x = x + self.feed_forward(x)
        scores = self.query(target).unsqueeze(1) @ x.transpose(1, 2) / ITEM**0.5
        penalty = max(-1e9, torch.finfo(scores.dtype).min)
        return (scores.masked_fill(~mask.unsqueeze(1), penalty).softmax(-1) @ x).flatten(1)


class Mixer(nn.Module):
    """Swaps heads between tokens, then runs one feed-forward net a token."""

    def __init__(self) -> None:
        super().__init__()
        self.before, self.after = nn.LayerNorm(TOKEN), nn.LayerNorm(TOKEN)
        self.nets = nn.ModuleList(feed_forward(TOKEN) for _ in range(TOKENS))

    def forward(self, x: Tensor) -> Tensor:
        heads = x.reshape(-1, TOKENS, TOKENS, TOKEN // TOKENS).transpose(1, 2)
        x = self.before(x + heads.reshape(-1, TOKENS, TOKEN))
        return self.after(x + torch.stack([net(x[:, i]) for i, net in enumerate(self.nets)], 1))


class Ranker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [count * width for count, width in FIELD_GROUPS]
        features = sum(widths) + len(SEQUENCE_WIDTHS) * ITEM + COUNTERS
        rows, columns = torch.triu_indices(CROSSED, CROSSED, 1)
        self.register_buffer("pairs", rows * CROSSED + columns)
        self.group_norms = nn.ModuleList(SceneNorm(width) for width in widths)
        self.target_norm = nn.LayerNorm(widths[1])
        self.behaviours = nn.ModuleList(Behaviour(width, widths[1]) for width in SEQUENCE_WIDTHS)
        self.tokenize = nn.Linear(features // TOKENS, TOKEN)
        self.mixers = nn.Sequential(Mixer(), Mixer())
        trunk = (TOKENS * TOKEN + len(rows) + features, 768, 512, 256)
        self.trunk = nn.ModuleList(
            nn.ModuleList([nn.Linear(width, units), SceneNorm(units), nn.PReLU(units)])
            for width, units in zip(trunk, trunk[1:], strict=False)
        )
        self.towers = nn.ModuleList(
            nn.Sequential(
                nn.Linear(256, 64), nn.PReLU(64), nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 1)
            )
            for _ in range(TASKS)
        )

    def forward(self, scene: Tensor, *rest: Tensor) -> Tensor:
        given = iter(rest)
        fields = [[next(given) for _ in range(count)] for count, _ in FIELD_GROUPS]
        groups = [norm(torch.cat(fields[i], 1), scene) for i, norm in enumerate(self.group_norms)]
        target = self.target_norm(torch.cat(fields[1], 1))
        pooled = [pool(next(given), next(given), target) for pool in self.behaviours]
        counters = [torch.where(raw < 0, 0.0, (raw.clamp(0, 8) + 1).log()) for raw in given]
        features = torch.cat([*groups, *pooled, *counters], 1)

        crossed = torch.stack(fields[0][: CROSSED // 2] + fields[1][: CROSSED // 2], 1)
        crosses = (crossed @ crossed.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
        tokens = self.tokenize(features.reshape(-1, TOKENS, self.tokenize.in_features))
        x = torch.cat([self.mixers(tokens).flatten(1), 0.25 * crosses, features], 1)
        for dense, norm, activation in self.trunk:
            x = activation(norm(dense(x), scene))
        return torch.cat([tower(x) for tower in self.towers], 1).sigmoid()


def ranker_inputs(batch: int) -> Inputs:
    inputs = {"scene": torch.randint(SCENES, (batch, 1))}
    for group, (count, width) in enumerate(FIELD_GROUPS):
        inputs |= {f"field_{group}_{i}": torch.randn(batch, width) for i in range(count)}
    for width in SEQUENCE_WIDTHS:
        inputs[f"items_{width}"] = torch.randn(batch, STEPS, width)
        inputs[f"length_{width}"] = torch.randint(1, STEPS + 1, (batch, 1))
    return inputs | {f"counter_{i}": 10 * torch.rand(batch, 1) - 1 for i in range(COUNTERS)}


class Lstm(nn.Module):
    """PyTorch's own LSTM, which on a GPU is cuDNN's."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.LSTM(256, 256, num_layers=10, batch_first=True)
        # The default weights would leave little of the input in the top layer.
        for name, weight in self.layers.named_parameters():
            if name.startswith("weight_ih"):
                nn.init.normal_(weight, std=3 / 16)

    def forward(self, sequence: Tensor) -> Tensor:
        return self.layers(sequence)[0][:, -1]


def convolution(channels: int, filters: int, size: int = 1, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    nn.init.normal_(layer.weight, std=(channels * size * size) ** -0.5)
    return nn.Sequential(layer, nn.BatchNorm2d(filters))


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            convolution(channels, width),
            nn.ReLU(),
            convolution(width, width, 3, stride),
            nn.ReLU(),
            convolution(width, 4 * width),
        )
        same = channels == 4 * width
        self.shortcut = nn.Identity() if same else convolution(channels, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


def resnet50() -> nn.Module:
    layers, channels = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            layers.append(Bottleneck(channels, width, stride if block == 0 else 1))
            channels = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


LENGTH, HIDDEN, HEADS, VOCABULARY = 128, 384, 12, 30_522


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(HIDDEN, HIDDEN) for _ in "qkv")
        self.attended, self.feed_forward = nn.Linear(HIDDEN, HIDDEN), feed_forward(HIDDEN)
        self.before, self.after = nn.LayerNorm(HIDDEN), nn.LayerNorm(HIDDEN)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        heads = [
            project(x).reshape(-1, LENGTH, HEADS, HIDDEN // HEADS).transpose(1, 2)
            for project in self.projections
        ]
        context = functional.scaled_dot_product_attention(*heads, attn_mask=bias)
        x = self.before(x + self.attended(context.transpose(1, 2).reshape(-1, LENGTH, HIDDEN)))
        return self.after(x + self.feed_forward(x))


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.norm = nn.Embedding(VOCABULARY, HIDDEN), nn.LayerNorm(HIDDEN)
        self.positions = nn.Parameter(0.5 * torch.randn(LENGTH, HIDDEN))
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(6))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        x = self.norm(self.words(ids) + self.positions)
        # PyTorch's attention kernels for CUDA take only a bias of the queries' type.
        bias = (1 - mask.to(x.dtype)).reshape(-1, 1, 1, LENGTH) * -10_000
        for layer in self.layers:
            x = layer(x, bias)
        return x


def bert_inputs(batch: int) -> Inputs:
    mask = torch.arange(LENGTH) < torch.randint(LENGTH // 4, LENGTH, (batch, 1))
    return {"ids": torch.randint(VOCABULARY, (batch, LENGTH)), "mask": mask.long()}


WORKLOADS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], Inputs]]] = {
    "ranker": (Ranker, ranker_inputs),
    "lstm": (Lstm, lambda batch: {"sequence": torch.randn(batch, 100, 256)}),
    "resnet50": (resnet50, lambda batch: {"image": torch.randn(batch, 3, 224, 224)}),
    "bert": (Bert, bert_inputs),
    "gemm": (lambda: nn.Linear(2048, 2048), lambda batch: {"x": torch.randn(batch, 2048)}),
}


def make_workload(name: str, batch: int) -> tuple[nn.Module, Inputs]:
    """Return a model and a request, both the same on every call."""
    torch.manual_seed(0)
    make_model, make_inputs = WORKLOADS[name]
    return make_model().eval(), make_inputs(batch)
