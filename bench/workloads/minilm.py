"""all-MiniLM-L6-v2 as it is published in ONNX, and as ONNX Runtime's own tools narrow it."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel

from case_files import Arrays
from onnx_cases import write_answers
from samples import TEXT_SHAPES, tokens

SHAPES = ((1, 32), (8, 128))
LENGTHS = range(3, 75)  # The first and the last are for warming up.


def _published(file: str = "model.onnx") -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def _requests(shapes: Iterable[tuple[int, int]]) -> dict[str, Arrays]:
    texts = {f"{batch}x{length}": tokens(batch, length) for batch, length in shapes}
    return {tag: text | {"token_type_ids": 0 * text["input_ids"]} for tag, text in texts.items()}


def _write_requests(folder: Path, shapes: Iterable[tuple[int, int]], original: Path | None) -> None:
    model = folder / "model.onnx"
    write_answers(folder, _requests(shapes), model, original)
    write_answers(folder / "lengths", _requests((1, n) for n in LENGTHS), model, original)


def minilm(folder: Path) -> None:
    """`minilm_f32`, at the shapes of the other pretrained text models."""
    shutil.copyfile(_published(), folder / "model.onnx")
    _write_requests(folder, TEXT_SHAPES, None)


def minilm_f32(folder: Path) -> None:
    shutil.copyfile(_published(), folder / "model.onnx")
    _write_requests(folder, [*SHAPES, (1, 512)], None)


def minilm_int8(folder: Path) -> None:
    """Dynamic quantisation, with MatMulInteger."""
    shutil.copyfile(_published("model_quantized.onnx"), folder / "model.onnx")
    _write_requests(folder, SHAPES, _published())


def minilm_fp16(folder: Path) -> None:
    model = OnnxModel(onnx.load(_published()))
    model.convert_float_to_float16(keep_io_types=True, use_symbolic_shape_infer=False)
    model.save_model_to_file(str(folder / "model.onnx"))
    _write_requests(folder, SHAPES, _published())


def minilm_q4(folder: Path) -> None:
    """MatMulNBits, with 4 bits in blocks of 32."""
    quantizer = MatMulNBitsQuantizer(
        onnx.load(_published()), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / "model.onnx"))
    _write_requests(folder, SHAPES, _published())
