"""The cases that the race knows by name, and makes on first use.

As a script it takes the race's arguments, and succeeds if their cases may need the exporters of
scripts/requirements/export.txt, which are large.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tilewright-race")

FROZEN = ["ranker", "din", "lstm", "gru", "resnet50", "mobilenet_v2", "bert"]
EXPORTED = ["minilm", "timm_resnet50", "vit", "distilgpt2", "keras_lstm"]
CHANGING = ["ranker", "din", "candidates", "minilm_f32", "smol_plain", "user_items"]

# Modules of workloads/, which have a function for each of their cases.
MAKERS = {
    "attention": ["long_encoder", "whisper_encoder"],
    "candidates": ["candidates", "candidates_hoisted", "candidates_open"],
    "decoders": ["smol_plain", "smol_plain_long", "smol_fp32", "smol_int4"],
    "dien": ["dien"],
    "dlrm": ["dlrm", "dlrm_legacy", "dlrm_padded"],
    "gbdt": ["gbdt", "gbdt_cat"],
    "keras_models": ["keras_lstm", "keras_wide_deep"],
    "minilm": ["minilm", "minilm_f32", "minilm_fp16", "minilm_int8", "minilm_q4"],
    "pretrained": ["timm_resnet50", "resnet50_qdq", "vit", "distilgpt2"],
    "two_tower": ["two_tower"],
    "user_items": ["user_items"],
    "wide_deep": ["wide_deep"],
}
MODULE_OF = {name: module for module, names in MAKERS.items() for name in names}
# Cases that take the model of another, and only add their own requests.
MODEL_OF = {"smol_plain_long": "smol_plain"}
NAMES = [*FROZEN, *MODULE_OF]


def generated(name: str, workloads: Path) -> Path:
    """The folder of a named case. It appears only once it is whole."""
    if not (workloads / name).exists():
        script = "workloads/make_workloads.py" if name in FROZEN else "make_case.py"
        workloads.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=workloads) as scratch:
            if name in MODEL_OF:
                Path(scratch, name).mkdir()
                model = generated(MODEL_OF[name], workloads) / "model.onnx"
                Path(scratch, name, "model.onnx").hardlink_to(model)
            command = [sys.executable, str(Path(__file__).parent / script), scratch, name]
            if subprocess.run(command, stdout=sys.stderr).returncode != 0:
                sys.exit(f"error: cannot make {name}; scripts/race.sh installs what it needs")
            Path(scratch, name).rename(workloads / name)
    return workloads / name


if __name__ == "__main__":
    sys.exit({"--changing", "--exported", *MODULE_OF}.isdisjoint(sys.argv[1:]))
