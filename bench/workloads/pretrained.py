"""Pretrained PyTorch models from Hugging Face, exported with open batch and sequence sizes."""

import tempfile
from pathlib import Path
from typing import Any

import timm
import transformers
from onnxruntime import quantization

from case_files import Arrays
from onnx_cases import write_answers
from samples import TEXT_SHAPES, images, tokens
from torch_export import OneOutput, export, trace, write_torch_answers

IMAGE_BATCHES = (1, 4)
CALIBRATION_IMAGES = 4


def _write(folder: Path, model: Any, requests: dict[str, Arrays], open_axes: list[str]) -> None:
    example = list(requests.values())[1]  # A size of 1 would be taken for a constant.
    module = OneOutput(model, list(example))
    axes = dict.fromkeys(example, dict(enumerate(open_axes)))
    export(module, example, folder / "model.onnx", "logits", axes)
    write_torch_answers(folder, requests, module, "logits")


def _write_classifier(folder: Path, model: Any, input_name: str) -> None:
    _write(folder, model, {f"b{n}": images(input_name, n, n) for n in IMAGE_BATCHES}, ["batch"])


def _resnet50() -> Any:
    return timm.create_model("hf_hub:timm/resnet50.a1_in1k", pretrained=True)


def timm_resnet50(folder: Path) -> None:
    _write_classifier(folder, _resnet50(), "x")


def vit(folder: Path) -> None:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    _write_classifier(folder, model, "pixel_values")


def distilgpt2(folder: Path) -> None:
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", use_cache=False)
    requests = {f"{batch}x{length}": tokens(batch, length) for batch, length in TEXT_SHAPES}
    _write(folder, model, requests, ["batch", "sequence"])


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self._samples = (images("x", 1, seed) for seed in range(CALIBRATION_IMAGES))

    def get_next(self) -> Arrays | None:
        return next(self._samples, None)


def resnet50_qdq(folder: Path) -> None:
    """Statically quantised by ONNX Runtime's tool: weights by channel, unsigned activations."""
    model = folder / "model.onnx"
    with tempfile.TemporaryDirectory() as scratch:
        original = Path(scratch, "float32.onnx")
        trace(_resnet50(), images("x", 1, 0), original, ["y"], dict.fromkeys("xy", {0: "batch"}))
        quantization.quantize_static(
            original,
            model,
            _Calibration(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        write_answers(folder, {"b1": images("x", 1, 9), "b8": images("x", 8, 10)}, model, original)
