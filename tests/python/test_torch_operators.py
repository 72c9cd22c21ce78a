"""Every converter of the torch.compile back end, against eager PyTorch."""

import pytest

from torch_backend import assert_same, compilations, compiled, entry_point, torch  # noqa: F401

F = torch.nn.functional
NAN, INF = float("nan"), float("inf")


def unary(x, ids):
    names = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor isinf isnan log neg
        reciprocal relu round rsqrt sigmoid sin sinh sqrt tan tanh logical_not"""
    layers = (F.silu, F.softplus, F.elu, F.selu, F.hardswish, F.hardsigmoid, F.relu6)
    return [
        *(getattr(torch, name)(x) for name in names.split()),
        *(layer(x) for layer in (*layers, F.leaky_relu, F.mish)),
        F.gelu(x.clamp(max=99)),  # PyTorch makes NaN of infinity.
        F.gelu(x, approximate="tanh"),
        F.softplus(x, 2, 1),
        ids.sqrt(),
        ids.floor() + 1,
    ]


def arithmetic(x, ids):
    signed, flags = ids - 3, ids > 2
    return [
        *(torch.add(x, ids, alpha=2), 1 - x, x * flags, ids / 2, ids * 0.5, x.double() + x),
        *(signed // 2, signed % 3, torch.div(signed, 2, rounding_mode="trunc"), x / x.shape[0]),
        *(x**2, x**3, x**0.5, x**-0.5, x**1.7, 2**x, x**ids, ids**2, ids.int() + 1),
        *(x.clamp(-1, 1), x.clamp(min=0.5), x.clamp(max=x.flip(0)), torch.maximum(x, ids)),
        *(x == x, x != 0, x >= ids, ids < 2.5, ids <= ids.shape[0], flags == (x > 0)),
        *(flags & (x > 0), flags | (x > 0), ~flags, ~ids, ids ^ 5, flags * flags),
        *(torch.where(flags, x, 0.0), x.masked_fill(flags, -INF), x.bool(), (ids * 0.7).long()),
    ]


def layout(x, ids):
    rows = x.shape[0]
    moved = [
        *(
            x.reshape(-1),
            x.view(rows * 2, 3),
            x.t(),
            x[:, None].expand(-1, 2, -1),
            x.repeat(2, 1, 3),
        ),
        *(x[1:], x[:, 1:-1:2], x[-1], x[:, 2], x[: rows // 2], *x.split([2, 4], 1), *x.chunk(3, 1)),
        *(torch.cat([x, ids]), torch.stack([x, x], 2), x.flip(0, 1), x[:, :1].squeeze(1)),
        *(F.pad(x, (1, 2, 0, 3), value=4.0), torch.arange(rows), torch.arange(1, 2 * rows, 3)),
        *(
            torch.arange(0.5, 3, 0.25),
            torch.ones(rows, 2),
            torch.zeros_like(x),
            x.tril(),
            x.triu(1),
        ),
        *(x.gather(1, ids), x.index_select(1, ids[0]), F.embedding(ids, x.t()), x[:, ids - 6]),
        x[ids % 2, ids[:1]],
        x.view(rows, 2, 3)[:, ids[0] % 2, ids[1] % 3],
        x.view(rows, 2, 3)[ids % 2, :, ids % 3],
        x + torch.tensor([1.0, 2, 3, 4, 5, 6]),
    ]
    return [tensor * 2 for tensor in moved]


def reductions(x, ids):
    return [
        *(
            x.sum(),
            x.sum(1),
            x.mean(),
            x.mean(0, True),
            x.amax(1),
            x.amin((0, 1)),
            (ids > 2).sum(1),
        ),
        *(x.max(), ids.min(), x.max(1).values, (ids > 4).any(1), (ids > 0).all(), ids.cumsum(1)),
        *(x.var(1), x.std(0, correction=0), x.norm(dim=1), F.normalize(x, 1), x.argmax(1)),
        *(ids.argmin(0), x.argmin(1, True), x.softmax(1), x.log_softmax(0), F.layer_norm(x, [6])),
    ]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [unary, arithmetic, layout, reductions])
def test_operators_on_special_values(compilations, function, dynamic):  # noqa: F811
    ours = compiled(function, dynamic=dynamic, fullgraph=True)
    for rows in (5, 9) if dynamic else (5,):
        x, ids = 2 * torch.randn(rows, 6), torch.randint(6, (rows, 6))
        x[0, :3], x[1, 2], x[2, :3] = (
            torch.tensor([INF, -INF, 0]),
            NAN,
            torch.tensor([0.5, 1.5, 30]),
        )
        assert_same(ours(x, ids), function(x, ids))
    assert len(compilations) == 1


def test_image_layers(compilations):  # noqa: F811
    def layers(x, weight, bias):
        return [
            F.conv2d(x, weight, bias, stride=2, padding=(1, 2), dilation=2),
            F.conv2d(x, weight[:, :2], groups=2),
            F.conv1d(x[:, :, 0], weight[:, :, 0], padding=1),
            F.conv_transpose2d(x, weight, stride=2, padding=1, output_padding=1),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.max_pool2d(x, 2, 3, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, padding=1, count_include_pad=False),
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (7, 15), mode="bilinear"),
            F.adaptive_avg_pool2d(x, 1),
            F.batch_norm(x, bias, bias.abs() + 1),
            F.group_norm(x, 2, bias, bias),
            torch.addmm(bias, x[:, :, 0, 0], weight[:, :, 0, 0], beta=2, alpha=3),
            F.linear(x.transpose(1, 3), weight[:, :, 0, 0], bias),
        ]

    inputs = torch.randn(2, 4, 10, 11), torch.randn(4, 4, 3, 3), torch.randn(4)
    inputs[0][0, 0, 5, 5] = NAN
    assert_same(compiled(layers)(*inputs), layers(*inputs))
    assert len(compilations) == 1


def test_a_float_argument_stays_open(compilations):  # noqa: F811
    ours, x = compiled(lambda x, factor: x * factor + 1), torch.randn(3)
    for factor in (1.5, 2.5, 3.5, 4.5):
        assert_same(ours(x, factor), x * factor + 1)
    assert len(compilations) == 2


def test_attention():
    def attend(q, k, mask):
        attention = F.scaled_dot_product_attention
        return [
            attention(q, k, k, scale=0.3),
            attention(q, k, k, is_causal=True),
            attention(q, k, k, mask),
            attention(q, k, k, mask[:, :1]),
            attention(q, k[:, :2], k[:, :2], enable_gqa=True),
        ]

    inputs = torch.randn(2, 4, 5, 8), torch.randn(2, 4, 7, 8), torch.rand(5, 7) < 0.6
    inputs[2][1] = False
    assert_same(compiled(attend)(*inputs), attend(*inputs))


@pytest.mark.parametrize("variant", [{}, {"norm_first": True, "activation": "gelu"}])
def test_an_encoder_layer(variant):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **variant).eval()
    for weight in layer.parameters():
        weight.normal_(0, 0.5)

    def encode(x, later, padding):
        return [layer(x), layer(x, later), layer(x, None, padding), layer(x, later, padding)]

    padding = torch.arange(5) >= torch.tensor([[5], [2], [3]])
    inputs = torch.randn(3, 5, 8), torch.ones(5, 5, dtype=torch.bool).triu(1), padding
    assert_same(compiled(encode)(*inputs), encode(*inputs))


def test_embedding_bags():
    def bags(table, ids, offsets, weights):
        return [
            *(F.embedding_bag(ids, table, offsets, mode=mode) for mode in ("sum", "mean", "max")),
            F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights),
            F.embedding_bag(ids, table, F.pad(offsets, (0, 1), value=12), include_last_offset=True),
            F.embedding_bag(ids.view(3, 4).int(), table),
        ]

    ours, table, weights = compiled(bags), torch.randn(9, 5), torch.randn(12)
    ids, offsets = torch.randint(9, (12,)), torch.tensor([0, 3, 3, 10, 12])
    assert_same(ours(table, ids, offsets, weights), bags(table, ids, offsets, weights))
    for bad in ((ids - 9, offsets), (ids + 9, offsets), (ids, offsets.clamp(min=1))):
        with pytest.raises((RuntimeError, IndexError)):
            ours(table, *bad, weights)
