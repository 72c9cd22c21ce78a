"""Write pretrained models from Hugging Face as case folders, with their references' outputs.

PyTorch models are exported to ONNX with open batch and sequence sizes, and PyTorch gives the
expected outputs. MiniLM is published as ONNX, and ONNX Runtime gives them.
"""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
IMAGE_BATCHES = (1, 4)
TEXT_SHAPES = ((1, 16), (2, 77), (8, 128))


def images(name: str) -> list[Arrays]:
    rng = np.random.default_rng(0)
    return [{name: rng.standard_normal((n, 3, 224, 224), np.float32)} for n in IMAGE_BATCHES]


def texts(vocabulary: int) -> list[Arrays]:
    """Random tokens, with the end of every row but the first masked out."""
    rng = np.random.default_rng(0)
    requests = []
    for batch, length in TEXT_SHAPES:
        lengths = np.append(length, rng.integers(length // 2, length, batch - 1))
        mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
        requests.append(
            {"input_ids": rng.integers(0, vocabulary, mask.shape), "attention_mask": mask}
        )
    return requests


def write_requests(folder: Path, requests: list[Arrays], run: Callable[[Arrays], Arrays]) -> None:
    for request in requests:
        batch = len(next(iter(request.values())))
        inputs: dict[str, Any] = request
        outputs: dict[str, Any] = run(request)
        np.savez(folder / f"inputs_b{batch}.npz", **inputs)
        np.savez(folder / f"expected_b{batch}.npz", **outputs)


class Logits(torch.nn.Module):
    """Takes a model's inputs by position, and returns only its logits."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Any) -> Any:
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return getattr(result, "logits", result)


def export(folder: Path, model: Any, requests: list[Arrays], open_axes: list[str]) -> None:
    names = list(requests[0])
    module = Logits(model, names).eval()
    torch.onnx.export(
        module,
        tuple(map(torch.from_numpy, requests[1].values())),
        folder / "model.onnx",
        input_names=names,
        output_names=["logits"],
        dynamic_shapes=(tuple(dict(enumerate(open_axes)) for _ in names),),
        verbose=False,
    )
    with torch.no_grad():
        write_requests(
            folder,
            requests,
            lambda inputs: {"logits": module(*map(torch.from_numpy, inputs.values())).numpy()},
        )


def minilm(folder: Path) -> None:
    shutil.copyfile(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "model.onnx"
    )
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    name = session.get_outputs()[0].name
    requests = [text | {"token_type_ids": 0 * text["input_ids"]} for text in texts(30_000)]
    write_requests(folder, requests, lambda inputs: {name: session.run([name], inputs)[0]})


def timm_resnet50(folder: Path) -> None:
    model = timm.create_model("hf_hub:timm/resnet50.a1_in1k", pretrained=True)
    export(folder, model, images("x"), ["batch"])


def vit(folder: Path) -> None:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    export(folder, model, images("pixel_values"), ["batch"])


def distilgpt2(folder: Path) -> None:
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", use_cache=False)
    export(folder, model, texts(50_000), ["batch", "sequence"])


MODELS = {write.__name__: write for write in (minilm, timm_resnet50, vit, distilgpt2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path, help="folder to write into")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(MODELS)} (default: all)")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in MODELS]:
        parser.error(f"unknown model: {', '.join(unknown)}")
    for name in args.names or MODELS:
        (args.out_dir / name).mkdir(parents=True, exist_ok=True)
        MODELS[name](args.out_dir / name)


if __name__ == "__main__":
    main()
