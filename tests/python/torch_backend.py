"""What the tests of torch.compile share. They run only in `.ci/run pytorch`."""

import os
import warnings

import pytest

if not os.environ.get("TILEWRIGHT_TEST_PYTORCH"):
    pytest.skip("run by `.ci/run pytorch`", allow_module_level=True)

import tomllib
import torch

from conftest import ROOT


@pytest.fixture(scope="session")
def entry_point(tmp_path_factory):
    """Declares the entry points of pyproject.toml, as installing the package would."""
    folder = tmp_path_factory.mktemp("site") / "tilewright-0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: tilewright\nVersion: 0\n")
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    with open(folder / "entry_points.txt", "w") as file:
        for group, entries in groups.items():
            print(f"[{group}]", *map(" = ".join, entries.items()), sep="\n", file=file)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder.parent)
        yield


@pytest.fixture(autouse=True)
def compilations(entry_point, monkeypatch):
    """The options of each compilation so far. A warning that a test does not expect fails it."""
    from tilewright._torch import part

    made, load = [], part._load_bytes

    def counting(content, **options):
        made.append(options)
        return load(content, **options)

    monkeypatch.setattr(part, "_load_bytes", counting)
    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.filterwarnings("error", "tilewright")
        yield made


def compiled(function, **keywords):
    return torch.compile(function, backend="tilewright", **keywords)


def assert_same(got, wanted, **keywords):
    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-4, equal_nan=True, **keywords)
