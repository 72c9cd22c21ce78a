"""SmolLM2-135M, with `past_key_values.*` in and `present.*` out."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor

from case_files import Arrays, write_summary
from onnx_cases import Reference, error_bound
from torch_export import trace

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCE_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
)
PROMPT_TOKENS, LONG_PROMPT_TOKENS, DECODED_TOKENS = 128, 2000, 70
TEXT = (
    "A compiler reads a program and writes another that does the same work in less time. "
    "It begins by parsing the source into a tree, and checks that every name and type makes sense. "
    "The tree is then lowered to a simpler form, in which each step does just one thing. "
    "Passes over that form remove work whose result is never used, compute constants ahead of "
    "time, and move what does not change out of loops. On a modern processor, arithmetic is cheap "
    "and memory is slow, so much of the effort goes into keeping data close at hand. Large arrays "
    "are cut into tiles that fit in the cache, and loops over the same data are joined, so that a "
    "value is used again before it is thrown out. At the end, registers are assigned and "
    "instructions are chosen for the machine in question. None of this is of any use if the "
    "answers change, which is why the people who write compilers spend most of their days writing "
    "tests, and the rest of them finding out why those tests have failed."
)


class _WithCache(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> Any:
        cache = transformers.DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(key, value, layer)
        steps = torch.arange(mask.shape[1])
        causal = steps[None, :] <= steps[past[0].shape[2] :, None]
        seen = causal[None, None] & (mask[:, None, None, :] > 0)
        bias = torch.where(seen, 0.0, torch.finfo(torch.float32).min)
        result = self.model(
            ids, attention_mask=bias, position_ids=positions, past_key_values=cache, use_cache=True
        )
        return result.logits, *[x for layer in cache.layers for x in (layer.keys, layer.values)]


def _original() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(
        SOURCE, dtype=torch.float32, attn_implementation="eager"
    )


def _request(config: Any, ids: np.ndarray, past: int) -> Arrays:
    """These tokens, after a cache of zeros."""
    batch, new = ids.shape
    shape = (batch, config.num_key_value_heads, past, config.head_dim)
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (batch, 1)),
    } | {
        f"past_key_values.{layer}.{part}": np.zeros(shape, np.float32)
        for layer in range(config.num_hidden_layers)
        for part in ("key", "value")
    }


def _write_decoding(
    folder: Path, expected: Callable[[Arrays], np.ndarray], prompt: int = PROMPT_TOKENS
) -> None:
    """The whole text as one request, and the logits `expected` of each token after the prompt."""
    text = transformers.AutoTokenizer.from_pretrained(SOURCE)(TEXT)["input_ids"]
    ids = np.resize(text, (1, prompt + DECODED_TOKENS))
    offered = _request(transformers.AutoConfig.from_pretrained(SOURCE), ids, 0)
    reference = Reference(folder / "model.onnx")
    inputs: dict[str, Any] = {i.name: offered[i.name] for i in reference.session.get_inputs()}
    logits = expected(inputs)[0, prompt:]
    np.savez(folder / "decoding.npz", logits=logits, **inputs)
    got = reference(inputs)["logits"][0, prompt:]
    # A token's logits may all be near 0 while their errors are of the usual size.
    norm = float(np.median(np.linalg.norm(logits, axis=1)))
    bound = error_bound(zip(got, logits, strict=True), norm)
    write_summary(folder, relative_error=bound, typical_norm=norm)


def _torch_logits(original: Any, inputs: Arrays) -> np.ndarray:
    with torch.no_grad():
        return original(torch.from_numpy(inputs["input_ids"])).logits.numpy()


def _float32_logits(folder: Path, inputs: Arrays) -> np.ndarray:
    """Of the folder's model, with its products' activations left in float32."""
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 1
    # Beside the model, to share its file of weights.
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".onnx") as file:
        onnx.save(model, file.name)
        return Reference(Path(file.name))(inputs)["logits"]


def smol_plain(folder: Path) -> None:
    """Standard operators only, as torch.onnx writes them."""
    original = _original()
    example = _request(original.config, np.ones((2, 4), np.int64), 5)
    past = [name for name in example if name.startswith("past_key_values.")]
    present = [name.replace("past_key_values", "present") for name in past]
    axes = {
        **dict.fromkeys(["input_ids", "position_ids", "logits"], {0: "batch", 1: "new"}),
        "attention_mask": {0: "batch", 1: "total"},
        **dict.fromkeys(past, {0: "batch", 2: "past"}),
        **dict.fromkeys(present, {0: "batch", 2: "total"}),
    }
    trace(_WithCache(original), example, folder / "model.onnx", ["logits", *present], axes)
    _write_decoding(folder, partial(_torch_logits, original))


def smol_plain_long(folder: Path) -> None:
    """The same model, which the folder may hold already, after the text many times over."""
    if not (folder / "model.onnx").exists():
        smol_plain(folder)
    _write_decoding(folder, partial(_torch_logits, _original()), LONG_PROMPT_TOKENS)


def _build(folder: Path, precision: str) -> None:
    """By onnxruntime-genai's model builder, with its defaults.

    It is run as a script, since importing its package would load a library with telemetry.
    """
    package = metadata.distribution("onnxruntime-genai")
    builder = package.locate_file("onnxruntime_genai/models/builder.py")
    files = [Path(hf_hub_download(SOURCE, file)) for file in SOURCE_FILES]
    with tempfile.TemporaryDirectory() as scratch:
        options = ["-i", files[0].parent, "-o", folder, "-p", precision, "-e", "cpu", "-c", scratch]
        subprocess.run([sys.executable, str(builder), *map(str, options)], check=True)


def smol_fp32(folder: Path) -> None:
    """With GroupQueryAttention."""
    _build(folder, "fp32")
    _write_decoding(folder, partial(_torch_logits, _original()))


def smol_int4(folder: Path) -> None:
    """With GroupQueryAttention, MatMulNBits and GatherBlockQuantized.

    Some of its logits are as far from the original's as zeros would be, so it is judged against
    its own weights.
    """
    _build(folder, "int4")
    _write_decoding(folder, partial(_float32_logits, folder))
