"""Small seeded decoders of each usual export, and their answers for a whole text at once."""

import numpy as np
import onnx

from onnx_models import build, runtime_results

VOCABULARY, HEADS, WIDTH, CONTEXT = 50, 2, 16, 400
HIDDEN = HEADS * WIDTH
KEY, VALUE = "past_key_values.0.key", "past_key_values.0.value"

_NAMES = {"pk": KEY, "pv": VALUE, "present_k": "present.0.key", "present_v": "present.0.value"}
_PROJECT = """x = Gather(table, input_ids)
  q0 = MatMul(x, wq)  k0 = MatMul(x, wk)  v0 = MatMul(x, wv)"""
_LOGITS = """r = Add(x, mixed)  normed = LayerNormalization(r, gain)
  logits = MatMul(normed, head)"""


def _attend(tag, keys, values):
    """Causal attention of the queries `q`, whatever the length of the past is."""
    return f"""
      s{tag} = Einsum<equation="bhqd,bhkd->bhqk">(q, {keys})
      n{tag} = Shape<start=2, end=3>({keys})  t{tag} = Shape<start=2, end=3>(q)
      n0{tag} = Squeeze(n{tag})  t0{tag} = Squeeze(t{tag})  p{tag} = Sub(n0{tag}, t0{tag})
      ks{tag} = Range(zero, n0{tag}, one)  qs{tag} = Range(p{tag}, n0{tag}, one)
      qc{tag} = Unsqueeze(qs{tag}, axis_1)  seen{tag} = LessOrEqual(ks{tag}, qc{tag})
      m{tag} = Where(seen{tag}, s{tag}, lowest)  w{tag} = Softmax(m{tag})
      a{tag} = MatMul(w{tag}, {values})"""


_HEADS = "\n".join(
    f"{p}1 = Reshape({p}0, by_head)  {p} = Transpose<perm=[0,2,1,3]>({p}1)" for p in "qkv"
)
_MERGE = "at = Transpose<perm=[0,2,1,3]>(a)  mixed = Reshape(at, merged)"
_CACHES = {
    "plain": f"""present_k = Concat<axis=2>(pk, k)  present_v = Concat<axis=2>(pv, v)
      {_attend("", "present_k", "present_v")}""",
    # A cache in float16 whose keys are stored transposed.
    "views": f"""kf = Cast<to=1>(pk)  kt = Transpose<perm=[0,1,3,2]>(kf)  vf = Cast<to=1>(pv)
      kh = Cast<to=10>(k)  kr = Cast<to=1>(kh)  vh = Cast<to=10>(v)  vr = Cast<to=1>(vh)
      keys = Concat<axis=2>(kt, kr)  values = Concat<axis=2>(vf, vr)
      back = Transpose<perm=[0,1,3,2]>(keys)
      present_k = Cast<to=10>(back)  present_v = Cast<to=10>(values)
      {_attend("", "keys", "values")}""",
    "merged": f"""a, present_k, present_v = If(use_cache_branch) <
      then_branch = later () => (a_1, k_1, v_1) {{
        k_1 = Concat<axis=2>(pk, k)  v_1 = Concat<axis=2>(pv, v)  {_attend("_1", "k_1", "v_1")} }},
      else_branch = first () => (a_2, k_2, v_2) {{
        k_2 = Identity(k)  v_2 = Identity(v)  {_attend("_2", "k_2", "v_2")} }}>""",
}
_GROUPED = f"""sums = ReduceSum<keepdims=0>(attention_mask, axis_1)  ends = Sub(sums, one)
  last_keys = Cast<to=6>(ends)  shape = Shape(attention_mask)  length = Gather(shape, one)
  total = Cast<to=6>(length)
  mixed, present_k, present_v = com.microsoft.GroupQueryAttention
    <num_heads={HEADS}, kv_num_heads={HEADS}, do_rotary=1>
    (q0, k0, v0, pk, pv, last_keys, total, cosines, sines)"""

KINDS = [*_CACHES, "grouped"]


def empty_past(kind, batch):
    dtype = np.float16 if kind == "views" else np.float32
    past = {name: np.zeros((batch, HEADS, 0, WIDTH), dtype) for name in (KEY, VALUE)}
    if kind == "views":
        past[KEY] = np.zeros((batch, HEADS, WIDTH, 0), dtype)
    return past | ({"use_cache_branch": np.array([False])} if kind == "merged" else {})


def request(kind, text, begin, end):
    """What is fed for the tokens from `begin` to `end`."""
    mask = {"attention_mask": np.ones((len(text), end), np.int64)} if kind == "grouped" else {}
    return {"input_ids": text[:, begin:end]} | mask


def random_text(batch, length, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, (batch, length))


def decoder(kind):
    rng = np.random.default_rng(1)
    shapes = {f"w{p}": (HIDDEN, HIDDEN) for p in "qkv"} | {
        "table": (VOCABULARY, HIDDEN),
        "head": (HIDDEN, VOCABULARY),
        "gain": (HIDDEN,),
        "cosines": (CONTEXT, WIDTH // 2),
        "sines": (CONTEXT, WIDTH // 2),
    }
    constants = {name: np.float32(rng.normal(0, 0.4, shape)) for name, shape in shapes.items()} | {
        "by_head": [0, 0, HEADS, WIDTH],
        "merged": [0, 0, HIDDEN],
        "axis_1": [1],
        "zero": 0,
        "one": 1,
        "lowest": np.float32(-1e30),
    }
    middle = _GROUPED if kind == "grouped" else f"{_HEADS}\n{_CACHES[kind]}\n{_MERGE}"
    past = ["batch", HEADS, "past", "width" if kind == "grouped" else WIDTH]
    model = build(
        f"{_PROJECT}\n{middle}\n{_LOGITS}",
        request(kind, random_text(1, 1), 0, 1) | empty_past(kind, 1),
        constants,
        opset=18,
        outputs="logits present_k present_v",
        open_axes={
            "input_ids": ["batch", "new"],
            "attention_mask": ["batch", "total"],
            KEY: ["batch", HEADS, WIDTH, "past"] if kind == "views" else past,
            VALUE: past,
        },
    )
    _rename(model.graph)
    return model


def _rename(graph):
    """ONNX's text syntax has no dots in names."""
    for port in graph.output:
        port.name = _NAMES.get(port.name, port.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [_NAMES.get(name, name) for name in names]
        for attribute in node.attribute:
            _rename(attribute.g) if attribute.HasField("g") else None


def decoder_file(folder, kind):
    onnx.save(decoder(kind), folder / f"{kind}.onnx")
    return folder / f"{kind}.onnx"


def whole_text(kind, text):
    """The logits, keys and values of one request with no past, in ONNX Runtime."""
    inputs = request(kind, text, 0, text.shape[1]) | empty_past(kind, len(text))
    return runtime_results(decoder(kind), inputs)
