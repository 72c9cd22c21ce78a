"""Quantises workloads, and then checks the error on unseen rows and the speed against float32.

PYTHONPATH=build/python .venv/bin/python bench/quantizing.py WORKLOADS_FOLDER [NAME...]

The folder holds `ranker`, `din` and `minilm_f32`, as `bench/race.py` makes them.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tilewright
from tuning import speedup

sys.path.append(str(Path(__file__).parent / "workloads"))

Arrays = dict[str, np.ndarray]
Sampler = Callable[[int, int], Arrays]  # From a number of rows and a seed.

# The rows given to the search, the unseen ones, and the batches that are timed.
SIZES = {
    "ranker": (256, 1024, (1, 256)),
    "din": (256, 4096, (1, 256)),
    "minilm_f32": (8, 32, (1, 8)),
}


def texts(rows: int, seed: int) -> Arrays:
    """Random words of BERT's vocabulary, padded to 128."""
    random = np.random.default_rng(seed)
    ids = random.integers(1000, 30_000, (rows, 128))
    mask = (np.arange(128) < random.integers(64, 129, (rows, 1))).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}


def sampler_of(name: str) -> Sampler:
    if name == "minilm_f32":
        return texts
    from make_workloads import WORKLOADS, Builder, sample_feeds, tf

    builder = Builder(np.random.default_rng(0))
    with tf.Graph().as_default():
        WORKLOADS[name][0](builder)
    return lambda rows, seed: {
        tensor.op.name: value
        for tensor, value in sample_feeds(builder, np.random.default_rng(seed), rows).items()
    }


def measure(case: Path, max_error: float, threads: int) -> None:
    given, unseen, batches = SIZES[case.name]
    sample = sampler_of(case.name)
    (path,) = case.glob("model.*")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "fast.twm")
        report = tilewright.quantize(
            path, file, inputs=sample(given, 1), max_error=max_error, threads=threads
        )
        models = [tilewright.load(one, threads=threads) for one in (path, file)]
    rows = sample(unseen, 2)
    exact, rounded = (model.run(rows) for model in models)
    print(f"{case.name}: {report['seconds']:.0f} s, {report['file_bytes'] / 1e6:.1f} MB")
    for output in report["outputs"]:
        name = output["name"]
        error = np.linalg.norm(rounded[name] - exact[name]) / np.linalg.norm(exact[name])
        print(f"  {name}: error {output['error']:.4f} held out, {error:.4f} on {unseen} new rows")
    for batch in batches:
        milliseconds, ratio = speedup(models, sample(batch, 3), 3)
        print(f"  batch {batch}: {milliseconds:.4f} ms in float32, speedup {ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(SIZES))
    parser.add_argument("--max-error", type=float, default=0.01)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    for name in arguments.names:
        measure(arguments.folder / name, arguments.max_error, arguments.threads)


if __name__ == "__main__":
    main()
