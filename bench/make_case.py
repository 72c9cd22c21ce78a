"""Write an exported model or a service as a case folder. cases.py describes the layout."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from catalog import MODULE_OF
from telemetry import turn_off_telemetry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path, help="folder to write into")
    parser.add_argument("name", choices=MODULE_OF)
    args = parser.parse_args()
    turn_off_telemetry()
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    sys.path.insert(0, str(Path(__file__).parent / "workloads"))
    folder = args.out_dir / args.name
    folder.mkdir(parents=True, exist_ok=True)
    getattr(importlib.import_module(MODULE_OF[args.name]), args.name)(folder)


if __name__ == "__main__":
    main()
