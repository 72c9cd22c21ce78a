"""Check a float32 export of SmolLM2-135M on a state, against the original in PyTorch.

Greedy tokens must equal PyTorch's, or part from them only at a near tie. Copying and rewinding must
give the logits of a fresh run.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catalog import CACHE, generated
from telemetry import turn_off_telemetry

ROOT = Path(__file__).resolve().parents[1]
SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "A compiler reads a program and writes another that does the same work. It begins by"
# Of logits, which reach about 30. A guess at what the order of float32 sums can change.
TOLERANCE = 2e-3


def next_logits(model: Any, state: Any, tokens: list[int]) -> NDArray[Any]:
    """Feeds those of `tokens` that the state does not hold yet."""
    offered = {
        "input_ids": np.array([tokens[state.length :]]),
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(state.length, len(tokens))[None],
    }
    inputs = {port.name: offered[port.name] for port in model.inputs if port.name in offered}
    return model.run(inputs, state=state, last=1)["logits"][0, 0]


def follows_pytorch(tokens: list[int], prompt: int) -> bool:
    """PyTorch reads our text, so each choice is judged, also those after a tie."""
    import torch
    import transformers

    original = transformers.AutoModelForCausalLM.from_pretrained(SOURCE, dtype=torch.float32)
    with torch.no_grad():
        logits = original(torch.tensor([tokens[:-1]])).logits[0, prompt - 1 :].numpy()
    behind = logits.max(1) - logits[np.arange(len(logits)), tokens[prompt:]]
    print(f"{np.sum(behind == 0)} of {len(behind)} greedy tokens are PyTorch's choice", end="")
    print(f"; the others are within {behind.max():.2g} of it" if behind.any() else "")
    return bool(behind.max() <= TOLERANCE)


def branches_agree(model: Any, state: Any, tokens: list[int]) -> bool:
    half = len(tokens) // 2
    other, copy = tokens[:half] + tokens[:3], state.copy()
    state.rewind(state.length - half)
    errors = {
        name: np.abs(next_logits(model, used, text) - next_logits(model, model.new_state(), text))
        for name, used, text in [("rewinding", state, other), ("copying", copy, tokens)]
    }
    for name, error in errors.items():
        print(f"after {name}, logits are within {error.max():.2g} of a fresh run's")
    return all(error.max() <= TOLERANCE for error in errors.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("case", nargs="?", default="smol_fp32", choices=["smol_fp32", "smol_plain"])
    add("--tokens", type=int, default=200)
    add("--threads", type=int, default=2)
    add("--workloads", type=Path, default=CACHE / "workloads", help="where the case is made")
    add("--build", type=Path, default=ROOT / "build", help="Tilewright's build folder")
    args = parser.parse_args()
    if args.tokens < 1:
        parser.error("--tokens must be positive")
    turn_off_telemetry()
    sys.path.insert(0, str(args.build / "python"))
    import transformers

    import tilewright

    path = generated(args.case, args.workloads) / "model.onnx"
    model = tilewright.load(path, threads=args.threads)
    tokens = transformers.AutoTokenizer.from_pretrained(SOURCE)(PROMPT)["input_ids"]
    state, prompt = model.new_state(), len(tokens)
    for _ in range(args.tokens):
        tokens.append(int(next_logits(model, state, tokens).argmax()))
    return int(not all([branches_agree(model, state, tokens), follows_pytorch(tokens, prompt)]))


if __name__ == "__main__":
    sys.exit(main())
