"""Write the demo model, a small ranker, to examples/ranker."""

from functools import partial
from pathlib import Path

from make_workloads import write_workload
from ranker import SMALL, ranker

if __name__ == "__main__":
    folder = Path(__file__).resolve().parents[2] / "examples/ranker"
    write_workload(folder, partial(ranker, sizes=SMALL), batches=(4,))
