"""Check an installed package: check_installed.py WHEEL_OR_URL. It needs onnx and onnxruntime.

The provider must run a model alone. After a wheel's installation, every library that the package
loads must be its own, or one that every manylinux system has.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tilewright

ROOT = Path(__file__).resolve().parents[1]
CASE = ROOT / "tests/traps/prime_sizes_mlp"
EVERYWHERE = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z)\.so")


def check_provider() -> None:
    onnxruntime.register_execution_provider_library("tilewright", tilewright.provider_library())
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(
        CASE / "model.onnx", options, ["TilewrightExecutionProvider"], enable_fallback=False
    )
    expected = np.load(CASE / "expected.npz")
    results = session.run(expected.files, dict(np.load(CASE / "inputs.npz")))
    for name, got in zip(expected.files, results, strict=True):
        np.testing.assert_allclose(got, expected[name], rtol=1e-4, atol=1e-5)


def check_text() -> None:
    """These operators need ICU and RE2."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20]>
        text (string[1] x) => (string[1] upper, bool[1] matches) {
            upper = StringNormalizer <case_change_action = "UPPER"> (x)
            matches = RegexFullMatch <pattern = "ÉT."> (upper) }""")
    session = tilewright.InferenceSession(model.SerializeToString())
    results = session.run(None, {"x": np.array(["été"], object)})
    assert [result.tolist() for result in results] == [["ÉTÉ"], [True]]


def check_libraries(package: Path) -> None:
    [icu] = set(re.findall(r"/.*libicuuc.*", Path("/proc/self/maps").read_text()))
    assert Path(icu).parent == package, f"{icu} is the system's"
    for library in (tilewright.provider_library(), icu):
        listing = subprocess.run(["ldd", library], capture_output=True, text=True, check=True)
        for name, path in re.findall(r"(\S+) => (\S+)", listing.stdout):
            own = Path(path).resolve().is_relative_to(package.parent)
            assert own or EVERYWHERE.match(name), f"{library} needs the system's {name}"
    assert list(package.glob("notices/llvm*")), "the licences are missing"


def main() -> None:
    package = Path(tilewright.__file__).resolve().parent
    assert not package.is_relative_to(ROOT), f"{package} is in the checkout"
    check_provider()
    check_text()
    if sys.argv[1].endswith(".whl"):
        assert "manylinux" in Path(sys.argv[1]).name
        check_libraries(package)
    print(f"{package} works")


if __name__ == "__main__":
    main()
