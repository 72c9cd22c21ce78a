"""torch.compile(module, backend="tilewright"): whole models, changed weights, and what stays."""

# ruff: noqa: F811

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import ROOT
from torch_backend import assert_same, compilations, compiled, entry_point, torch  # noqa: F401

sys.path.append(str(ROOT / "bench"))
from torch_modules import MODULES

nn = torch.nn


def small():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 6)).eval()


def our_warnings(caught):
    return [str(entry.message) for entry in caught if "tilewright" in str(entry.message)]


@pytest.mark.parametrize("name", MODULES)
def test_a_model_matches_eager_at_three_batch_sizes(compilations, name):
    make_module, make_inputs, batches = MODULES[name]
    module = make_module().eval()
    ours = compiled(module)
    for batch in batches:
        inputs = make_inputs(batch)
        assert_same(ours(*inputs), module(*inputs))
    # PyTorch traces a batch of 1 apart, and convolutions again from a batch of 16 on.
    assert len(compilations) == (3 if name == "resnet18" else 2)


def test_sizes_stay_open(compilations):
    def function(x, count):
        return x.flatten().softmax(0)[:count] * torch.arange(count)

    ours = compiled(function, dynamic=True)
    for rows, columns, count in ((3, 5, 4), (7, 2, 9), (4, 4, 2)):
        x = torch.randn(rows, columns)
        assert_same(ours(x, count), function(x, count))
    assert len(compilations) == 1


def write_through_new_array(module):
    module[0].weight.detach().numpy()[0] += 1


def step_optimizer(module):
    with torch.enable_grad():
        module(torch.ones(2, 4)).sum().backward()
    torch.optim.Adam(module.parameters(), 0.1, fused=True).step()


CHANGES = {
    "in place": lambda module: module[0].weight.mul_(2),
    "one element through data": lambda module: module[0].weight.data[3, 1].add_(1),
    "data replaced": lambda module: setattr(module[0].bias, "data", torch.randn(6)),
    "data of another weight": lambda module: setattr(module[0].bias, "data", module[3].bias.data),
    "data transposed": lambda module: setattr(module[3].weight, "data", module[3].weight.data.t()),
    "state dict": lambda module: module.load_state_dict(small().state_dict()),
    "state dict assigned": lambda module: module.load_state_dict(small().state_dict(), assign=True),
    "parameter replaced": lambda module: setattr(module[0], "bias", nn.Parameter(torch.randn(6))),
    "layer replaced": lambda module: module.__setitem__(0, nn.Linear(4, 6)),
    "buffer through data": lambda module: module[1].running_mean.data.add_(1),
    "buffer replaced": lambda module: setattr(module[1], "running_var", torch.full([6], 3.0)),
    "new array": write_through_new_array,
    "optimizer": step_optimizer,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_changes_the_answer(change):
    module, x = small(), torch.randn(3, 4)
    ours = compiled(module)
    before = ours(x)
    CHANGES[change](module)
    assert_same(ours(x), module(x))
    assert not torch.allclose(ours(x), before)


def test_every_graph_sees_a_change():
    module, inputs = small(), [torch.randn(1, 4), torch.randn(3, 4)]
    ours = compiled(module)
    for _ in range(2):
        for x in inputs:
            assert_same(ours(x), module(x))
        module[0].weight.data.neg_()


def test_reading_weights_compiles_nothing(compilations, tmp_path):
    module, x = small(), torch.randn(3, 4)
    ours = compiled(module)
    ours(x)
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    module.load_state_dict(copy.deepcopy(module).state_dict())
    with torch.inference_mode():
        wanted = module(x)
    assert_same(ours(x), wanted)
    assert len(compilations) == 1


@pytest.mark.parametrize("owner", ["torch", "numpy"])
def test_a_write_through_an_earlier_array_is_seen(owner):
    module, x = small(), torch.randn(3, 4)
    array = module[0].weight.detach().numpy()
    if owner == "numpy":
        array = array.copy()
        module[0].weight = nn.Parameter(torch.from_numpy(array))
    ours = compiled(module)
    with pytest.warns(UserWarning, match="memory is shared"):
        ours(x)
    array += 1
    assert_same(ours(x), module(x))


def test_weights_mapped_from_a_checkpoint_are_constants(compilations, tmp_path):
    from safetensors.torch import load_file, save_file

    module, x = small(), torch.randn(3, 4)
    save_file(small().state_dict(), tmp_path / "weights")
    module.load_state_dict(load_file(tmp_path / "weights"), assign=True)
    ours = compiled(module)
    for _ in range(2):
        assert_same(ours(x), module(x))
        module[0].weight.data.neg_()
    assert len(compilations) == 2


@pytest.mark.parametrize("change", ["in place", "state dict assigned"])
def test_weights_that_keep_changing_stop_compiling(compilations, change):
    module, x = small(), torch.randn(3, 4)
    ours = compiled(module)
    with pytest.warns(UserWarning, match="keep changing"):
        for _ in range(8):
            assert_same(ours(x), module(x))
            CHANGES[change](module)
    assert len(compilations) == 4


def test_modules_of_one_class_keep_their_own_weights(compilations):
    modules, x = [small() for _ in range(4)], torch.randn(3, 4)
    for module, ours in [(module, compiled(module)) for module in modules] * 2:
        assert_same(ours(x), module(x))
    assert len(compilations) == 4


def test_a_large_table_is_read_in_place(compilations):
    module, ids = nn.Sequential(nn.Embedding(10_000, 32), nn.Linear(32, 2)), torch.arange(5)
    ours = compiled(module)
    for _ in range(2):
        assert_same(ours(ids), module(ids))
        module[0].weight.data.neg_()
    assert len(compilations) == 1
    for bad in (ids - 1, ids + 10_000):
        with pytest.raises(IndexError):
            ours(bad)


def test_what_has_no_converter_stays_with_one_warning(compilations):
    def function(x):
        y = torch.lgamma(x.exp() + 1).t() * 2
        return torch.lgamma(y.abs()).sort(0).values.cos() + y, y

    ours, x = compiled(function), torch.randn(3, 4)
    with pytest.warns(UserWarning) as caught:
        for _ in range(2):
            assert_same(ours(x), function(x), check_stride=True)
    [warning] = our_warnings(caught)
    assert warning.count("aten.lgamma") == 1 and "aten.sort" in warning
    assert len(compilations) == 3


def test_random_numbers_are_drawn_in_order():
    def function(x):
        return torch.bernoulli(x.sigmoid()) + torch.rand(3, 4) * 2

    x = torch.randn(3, 4)
    with pytest.warns(UserWarning, match="aten.rand"), torch.random.fork_rng(devices=[]):
        got = compiled(function)(x)
    assert_same(got, function(x))


def test_views_and_writes_keep_their_meaning():
    def function(x, total):
        total += x.sum(0)
        y = x.t() * 2
        return x[1:], y, y[:, 1]

    x, totals = torch.randn(3, 4), torch.zeros(2, 4).unbind()
    got = compiled(function)(x, totals[0])
    assert_same(got, function(x, totals[1]), check_stride=True)
    assert_same(*totals)
    got[1].zero_()
    assert got[0].data_ptr() == x[1:].data_ptr() and not got[2].any()


def test_a_buffer_that_the_module_updates(compilations):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(()))

        def forward(self, x):
            return x * self.count.add_(1)

    ours = compiled(Counting())
    assert [ours(torch.ones(1)).item() for _ in range(5)] == [1, 2, 3, 4, 5]
    assert len(compilations) == 1


def test_gradients_stay_right(compilations):
    module, x = small(), torch.randn(3, 4, requires_grad=True)
    ours = compiled(module)
    ours(x)
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients"):
        wrt = [x, *module.parameters()]
        got, wanted = (torch.autograd.grad(f(x).square().sum(), wrt) for f in (ours, module))
    assert_same(got, wanted)
    assert len(compilations) == 1


def test_many_threads_share_a_module():
    module, inputs = small(), torch.randn(40, 3, 4)
    ours = torch.no_grad()(compiled(module))
    ours(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(ours, inputs)), [module(x) for x in inputs])


def test_options_are_those_of_load(compilations):
    module, x = small(), torch.randn(3, 4)
    with torch.inference_mode():
        assert_same(compiled(module, options={"threads": 1, "opt_level": 1})(x), module(x))
    assert compilations == [{"threads": 1, "opt_level": 1}]
    with pytest.raises(Exception, match="opt_level"):
        compiled(module, options={"opt_level": 9})(x)
