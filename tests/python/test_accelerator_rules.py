"""The tables of the vendors' intrinsics, and source that breaks the vendors' rules."""

import re

import numpy as np
import pytest

from accelerator_projects import ASCEND, BANG, KIT, Project, normal
from check_accelerators import TARGETS

STRING = r'"(?:\\.|[^"\\])*"'
# The language's own, which look like a vendor's name or like a call.
STANDARD = {"for", "if", "while", "sizeof", "return", "volatile", "float", "int", "bool", "void"}


def table_of(language):
    """Maps each name to the architectures that have it."""
    text = re.sub(r'"\s+"', "", (KIT / f"tables/{language}.h").read_text())
    lists = dict(re.findall(r'string_view (\w+) = "(.*)";', text))
    pattern = r'\{"([^"]*)",\s*"[^"]*",\s*\d+,\s*("[^"]*"|\w+),\s*k\w+,\s*"([^"]*)"\}'
    table = {}
    for names, architectures, source in re.findall(pattern, text):
        assert source
        for name in names.split():
            table.setdefault(name, set()).update(
                lists.get(architectures, architectures).strip('"').split()
            )
    return table


def code_of(path):
    return re.sub(rf"//.*|{STRING}|#include.*", " ", path.read_text())


def foreign_names(code, everything):
    """The names in `code` that are called, or spelt as a vendor's, and that nothing defines."""
    spelt = r"\b(?:__|cnrt|acl|mlu|(?!k[A-Z])[a-z]+[A-Z]|half\b|[A-Z])\w*"
    used = {*re.findall(spelt, code), *re.findall(r"\b([a-z]\w*)(?:<[\w, :]*>)?\(", code)}
    definitions = (
        r"(?:#define|struct|enum|typename|using) (?!ASCEND|namespace)(\w+)",
        r"typedef .* (\w+);",
        r"(?:FUNCTION|inline|^extern|^void|^__mlu_global__) [^(\n]*?(\w+)\(",
        r"(\w+)_##T\(",
        r"BIT_CAST\((\w+), (\w+), (\w+)\)",
    )
    defined = set()
    for pattern in definitions:
        for match in re.finditer(pattern, everything, re.MULTILINE):
            defined.update(match.groups())
    own = re.compile(r"floor_(div|mod)_\w+|CALL|T|To|From")
    return {name for name in used - defined - STANDARD if not own.fullmatch(name)}


# Every kind of phase, and everything that a vector unit may do.
EVERYTHING = """
    p = MatMul(x, w)  t = Transpose(p)  s = Softmax(t)  e = Tanh(s)  l = Log(e)  r = Sqrt(l)
    a = Abs(r)  f = Floor(a)  n = Round(f)  c = Less(n, t)  o = Equal(n, s)  u = Or(c, o)
    v = Not(u)  g = Where(v, n, t)  m = Max(g, s)  z = Relu(m)  d = Div(z, t)  h = Cast<to = 10>(d)
    hh = MatMul(h, k)  i = Cast<to = 3>(hh)  ii = MatMulInteger(i, b)  j = Cast<to = 1>(ii)
    q = Sin(j)  total = ReduceSum(big)  y = Add(q, total)"""


@pytest.mark.parametrize("target", TARGETS)
def test_every_emitted_name_is_in_the_table(cli, tmp_path, target):
    language, architecture = target.split(":")
    inputs = {"x": normal(1100, 40), "big": normal(70_000)}
    weights = {"w": normal(40, 48), "k": normal(1100, 64).astype(np.float16)}
    weights["b"] = np.ones((64, 64), np.int8)
    folder = Project(cli, tmp_path, target, EVERYTHING, inputs, weights).folder
    (kernels,) = folder.glob("kernels.*")
    headers = ["tiles", "intrinsics", "scalars", "scalar_math", "soft_float", "polynomials"]
    paths = [kernels, *(folder / f"{name}.h" for name in [*headers, "vendor"])]
    everything = "\n".join(map(code_of, paths))
    table = table_of(language)
    assert foreign_names(everything, everything) - set(table) == set()
    # The headers' templates may name what this architecture lacks. The kernels may not.
    called = foreign_names(code_of(kernels), everything)
    assert len(called) > 15
    assert {name for name in called if architecture not in table[name]} == set()


def handwritten(cli, folder, target, source):
    """A project whose only kernel is `source`, which reads the variable FORM."""
    project = Project(cli, folder, target, "y = Abs(x)", {"x": normal(4096)})
    (path,) = project.folder.glob("kernels.*")
    launch = path.read_text().split("\nvoid enqueue_kernels")[1]
    path.write_text(
        '#include <cstdlib>\n#include <cstring>\n#define IS(form) !strcmp(getenv("FORM"), form)\n'
        f"{source}\nvoid enqueue_kernels{launch}"
    )
    return project


# A product with its operands on the chip, as the vendor's rules want it, and ways to break them.
MIXED_PRODUCT = """#include "lib/matmul_intf.h"
using namespace AscendC;
template <TPosition kSource>
void product() {
  TPipe pipe;
  Matmul<MatmulType<TPosition::VECOUT, CubeFormat::ND, float>,
         MatmulType<TPosition::TSCM, CubeFormat::NZ, float, kSource>,
         MatmulType<TPosition::VECIN, CubeFormat::ND, float>> cube;
  TCubeTiling tiling = {1, 64, 64, 64, 64, 64, 64, 64, 64, 64, 32, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  if (IS("no double buffers")) tiling.dbL0A = tiling.dbL0B = tiling.dbL0C = 0;
  if (IS("large base")) tiling.baseK = 512;
  TBuf<TPosition::VECCALC> scratch, result;
  TSCM<TPosition::VECIN, 1> l1;
  if (IS("buffers first")) pipe.InitBuffer(result, 64 * 64 * 4);
  REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), cube, &tiling);
  pipe.InitBuffer(result, 64 * 64 * 4);
  pipe.InitBuffer(scratch, IS("all of UB") ? (256 - 16) << 10 : 3 * 64 * 64 * 4);
  pipe.InitBuffer(l1, 1, IS("half of L1") ? 256 << 10 : 64 * 64 * 4);
  LocalTensor<float> work = scratch.Get<float>(), kept = l1.AllocTensor<float>();
  if (!IS("no queue")) l1.EnQue(kept), kept = l1.DeQue<float>();
  cube.SetTensorA(work);
  cube.SetTensorB(kept);
  cube.IterateAll(IS("part of a buffer") ? work[64] : result.Get<float>());
}
extern "C" __global__ __mix__(1, 2) void kernel_0(GM_ADDR, GM_ADDR, __kfc_workspace__ GM_ADDR) {
  IS("no source") ? product<TPosition::GM>() : product<TPosition::VECOUT>();
}"""


def test_the_rules_of_the_matmul_object(cli, tmp_path):
    project = handwritten(cli, tmp_path, "ascend:dav-3510", MIXED_PRODUCT)
    assert project.build().returncode == 0
    for form, complaint in {
        "none": "goes to the cube through main memory",
        "part of a buffer": "overwrites what follows",
        "buffers first": "must come before InitBuffer",
        "no queue": "needs AllocTensor, EnQue and DeQue",
        "half of L1": "L1 overflow",
        "all of UB": "UB overflow: 262144 bytes are declared, of 253952",
        "no double buffers": "must be 1 or 2",
        "large base": "L0 overflow",
        "no source": "SRC_POSITION",
    }.items():
        assert complaint in project.execute(FORM=form).stderr, form
    project.edit("kernels.asc", "__kfc_workspace__", "")
    assert project.build().returncode == 0
    assert "__kfc_workspace__" in project.execute(FORM="none").stderr


VECTOR_KERNEL = """#include "tiles.h"
extern "C" __global__ __vector__ void kernel_0(GM_ADDR, GM_ADDR memory, GM_ADDR) {
  TPipe pipe;
  TQue<TPosition::VECIN, 1> inputs;
  pipe.InitBuffer(inputs, 1, IS("all of UB") ? 192 << 10 : 1024);
  Tile in = inputs.AllocTensor<float>();
  if (IS("short comparison")) compare(in, in, in, CMPMODE::EQ, 32, in[128]);
  if (IS("cached store")) memory[0] = 1;
  inputs.EnQue(in);
  in = inputs.DeQue<float>();
  if (!IS("never freed")) inputs.FreeTensor(in);
}"""


def test_the_rules_of_a_vector_core(cli, tmp_path):
    project = handwritten(cli, tmp_path, ASCEND, VECTOR_KERNEL)
    assert project.build().returncode == 0
    assert project.execute(FORM="none").returncode == 0
    for form, complaint in {
        "all of UB": "UB overflow",
        "short comparison": "no multiple of 256",
        "cached store": "never leaves the cache",
        "never freed": "without its FreeTensor",
    }.items():
        assert complaint in project.execute(FORM=form).stderr, form


def test_what_the_scalar_unit_lacks_does_not_compile(cli, tmp_path):
    source = """#include <math.h>\n#include "tiles.h"
        float f(float x) { return sqrtf(x) + expf(x); }
        double g();
        float h(float x) { return x * 0.1; }
        u32 i(float x) { return (u32)x; }
        float j(bool x) { return (float)x; }"""
    built = handwritten(cli, tmp_path, ASCEND, source).build()
    assert built.returncode != 0
    for name in ("sqrtf", "expf", "double"):
        assert re.search(f"poisoned.*{name}|{name}.*poisoned", built.stderr)
    assert "double-promotion" in built.stderr
    assert len(re.findall("error.*between float and an unsigned", built.stderr)) == 2


BANG_KERNEL = """#include "tiles.h"
__mlu_global__ void kernel_0(char*, char*, char*) {
  __nram__ float a[2048];
  __wram__ float kept[2048];
  if (IS("__bang_div")) __bang_div(a, a, a, 32);
  if (IS("__bang_pow2")) __bang_pow2(a, a, 32);
  if (IS("__bang_mineq_scalar")) __bang_mineq_scalar(a, a, 1.0f, 32);
  if (IS("__bang_abs")) __bang_abs(a, a, 32);
  if (IS("__bang_matmul")) __bang_matmul(a + 64, a, kept, 1, 32, 64);
  if (IS("__sync")) __sync();
}"""
SINCE_372 = {"__bang_pow2", "__bang_mineq_scalar", "__bang_abs", "__bang_matmul", "__sync"}


@pytest.mark.parametrize(
    ("architecture", "lacks"),
    [
        ("mtp_270", {"__bang_div", *SINCE_372}),
        ("mtp_290", {"__bang_div", *SINCE_372}),
        ("mtp_372", {"__bang_div"}),
        ("mtp_592", set()),
    ],
)
def test_an_intrinsic_runs_only_where_it_exists(cli, tmp_path, architecture, lacks):
    project = handwritten(cli, tmp_path, f"bang:{architecture}", BANG_KERNEL)
    assert project.build().returncode == 0
    for name in ["__bang_div", *SINCE_372]:
        done = project.execute(FORM=name)
        assert done.returncode == (3 if name in lacks else 0), done.stderr
        assert (f"{architecture} has no {name}" in done.stderr) == (name in lacks)


def test_maxequal_alone_loses_a_nan(cli, tmp_path):
    inputs = {"x": np.float32([np.nan, 1]), "z": np.float32([1, np.nan])}
    project = Project(cli, tmp_path, BANG, "y = Max(x, z)", inputs)
    project.edit("kernels.mlu", r"extreme<true, i8>(.*), work\)", r"__bang_maxequal\1)")
    assert project.start().returncode == 0
    np.testing.assert_array_equal(np.fromfile(tmp_path / "output0.bin", np.float32), [np.nan, 1])
