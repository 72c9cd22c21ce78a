"""Attention over long sequences."""

from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from onnx_cases import write_answers
from samples import tokens
from torch_export import OneOutput, trace

VOCABULARY, WIDTH, HEADS, LAYERS, LENGTH = 30_522, 256, 8, 2, 2048


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.attention_norm, self.output_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.feed_forward = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        batch, length, _ = x.shape
        head = WIDTH // HEADS
        q, k, v = (
            project(x).view(batch, length, HEADS, head).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        mixed = (q @ k.transpose(2, 3) / head**0.5 + bias).softmax(-1) @ v
        x = self.attention_norm(x + self.out(mixed.transpose(1, 2).reshape(batch, length, WIDTH)))
        return self.output_norm(x + self.feed_forward(x))


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(_Layer() for _ in range(LAYERS))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        x, bias = self.table(ids), (1 - mask[:, None, None, :].float()) * -1e4
        for layer in self.layers:
            x = layer(x, bias)
        return x


def long_encoder(folder: Path) -> None:
    """A small encoder with a padding mask and an open length."""
    torch.manual_seed(0)
    model, example = folder / "model.onnx", tokens(2, 16)
    axes = dict.fromkeys([*example, "y"], {0: "batch", 1: "length"})
    trace(_Encoder(), example, model, ["y"], axes)
    write_answers(folder, {f"b{batch}": tokens(batch, LENGTH) for batch in (1, 4)}, model)


def whisper_encoder(folder: Path) -> None:
    """The encoder of whisper-tiny, on 30 seconds of sound."""
    whisper = transformers.WhisperModel.from_pretrained(
        "openai/whisper-tiny", attn_implementation="eager"
    )
    model = folder / "model.onnx"
    request = {"x": 0.5 * np.random.default_rng(1).standard_normal((1, 80, 3000), np.float32)}
    trace(
        OneOutput(whisper.encoder, ["input_features"]), request, model, ["y"], {"x": {0: "batch"}}
    )
    # As its own original, so that its answers are judged in the 2-norm.
    write_answers(folder, {"b1": request}, model, original=model)
