"""Compare tokens a second with llama.cpp, on SmolLM2-135M with weights of 4 bits.

Tilewright runs smol_int4, and llama-bench the same original as pure Q4_0, with and without flash
attention. Both read a prompt for the logits of its last token, and then generate after it. They
take turns, and each figure is the median of the rounds.

    micromamba create -p ~/.cache/tilewright-race/llama -c conda-forge 'llama.cpp=*=cpu*'
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from catalog import CACHE, generated
from machine import read_gb_per_s
from telemetry import turn_off_telemetry

ROOT = Path(__file__).resolve().parents[1]
OURS = "tilewright"
Rates = dict[str, float]  # Tokens a second, of "prompt" and "generation".


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--llama", type=Path, default=CACHE / "llama/bin", help="the folder of llama-bench")
    add("--workloads", type=Path, default=CACHE / "workloads", help="where smol_int4 is made")
    add("--gguf", type=Path, default=CACHE / "smol-q4_0.gguf", help="made if it is missing")
    add("--prompt", type=int, default=128, help="tokens")
    add("--tokens", type=int, default=64, help="to generate after the prompt")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=7)
    add("--json", type=Path, help="also write the results here")
    add("--build", type=Path, default=ROOT / "build", help="Tilewright's build folder")
    args = parser.parse_args()
    if min(args.prompt, args.tokens, args.threads, args.rounds) < 1:
        parser.error("--prompt, --tokens, --threads and --rounds must be positive")
    if not (args.llama / "llama-bench").exists():
        parser.error(f"{args.llama} has no llama-bench; --help says how to install it")
    if not (args.build / "bench/probe").exists():
        parser.error(f"{args.build / 'bench/probe'} is not built; scripts/race.sh builds it")
    return args


def make_gguf(args: argparse.Namespace) -> None:
    args.gguf.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.gguf.parent) as scratch:
        wide, narrow = Path(scratch, "f32.gguf"), Path(scratch, "q4_0.gguf")
        subprocess.run([sys.executable, ROOT / "bench/workloads/smol_gguf.py", wide], check=True)
        # Otherwise the table that also gives the logits would keep 8 bits, and be slower to read.
        quantize = [args.llama / "llama-quantize", "--pure", wide, narrow, "Q4_0"]
        subprocess.run(quantize, check=True, capture_output=True)
        narrow.rename(args.gguf)


def llama_rates(flash: bool, args: argparse.Namespace) -> Rates:
    def rate(*test: object) -> float:
        words = ["-m", args.gguf, "-t", args.threads, "-fa", int(flash), "-r", 1, "-o", "json"]
        command = [str(word) for word in (args.llama / "llama-bench", *words, *test)]
        (result,) = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        return float(result["avg_ts"])

    return {
        "prompt": rate("-p", args.prompt, "-n", 0),
        "generation": rate("-p", 0, "-n", args.tokens, "-d", args.prompt),
    }


def our_rates(model: Any, args: argparse.Namespace) -> Rates:
    text = np.random.default_rng(0).integers(0, 1000, (1, args.prompt + args.tokens))
    state, mask = model.new_state(), np.ones_like(text)

    def seconds_until(ends: range) -> float:
        start = time.perf_counter()
        for end in ends:
            inputs = {"input_ids": text[:, state.length : end], "attention_mask": mask[:, :end]}
            model.run(inputs, state=state, last=1)
        return time.perf_counter() - start

    prompt, tokens = range(args.prompt, args.prompt + 1), range(args.prompt + 1, text.size + 1)
    seconds_until(prompt)  # llama-bench also warms up with the prompt.
    state.rewind(state.length)
    return {
        "prompt": args.prompt / seconds_until(prompt),
        "generation": args.tokens / seconds_until(tokens),
    }


def main() -> None:
    args = parse_arguments()
    turn_off_telemetry()
    sys.path.insert(0, str(args.build / "python"))
    import tilewright

    folder = generated("smol_int4", args.workloads)
    if not args.gguf.exists():
        make_gguf(args)
    model = tilewright.load(folder / "model.onnx", threads=args.threads)
    rounds: dict[str, list[Rates]] = defaultdict(list)
    for _ in range(args.rounds):
        rounds[OURS].append(our_rates(model, args))
        rounds["llama.cpp"].append(llama_rates(False, args))
        rounds["llama.cpp, flash attention"].append(llama_rates(True, args))

    rates = {
        engine: {phase: statistics.median(one[phase] for one in all_) for phase in all_[0]}
        for engine, all_ in rounds.items()
    }
    ratios = {
        phase: ours / max(rates[engine][phase] for engine in rates if engine != OURS)
        for phase, ours in rates[OURS].items()
    }
    size = bytes_per_token(folder / "model.onnx")
    bandwidth = read_gb_per_s(args.build, args.threads, size)
    share = size * rates[OURS]["generation"] / (bandwidth * 1e9)

    print(f"{'tokens a second':28}{'prompt':>10}{'generation':>12}")
    for engine, rate in rates.items():
        print(f"{engine:28}{rate['prompt']:10.0f}{rate['generation']:12.1f}")
    print(f"{'ours over the best':28}{ratios['prompt']:10.2f}{ratios['generation']:12.2f}")
    print(f"A token reads {size / 1e6:.0f} MB of weights, at {share:.0%} of {bandwidth} GB/s.")
    if args.json:
        results = {"rates": rates, "ratios": ratios, "rounds": rounds, "bytes_per_token": size}
        results |= {"read_gb_per_s": bandwidth, "share_of_bandwidth": share}
        args.json.write_text(json.dumps(results, indent=1) + "\n")


def bytes_per_token(path: Path) -> int:
    """Of the weights and scales of all products, as the file stores them."""
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    read = {name for node in graph.node if "MatMul" in node.op_type for name in node.input}
    return sum(
        int(np.prod(tensor.dims)) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in graph.initializer
        if tensor.name in read
    )


if __name__ == "__main__":
    main()
