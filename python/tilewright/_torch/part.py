"""One compiled part of a graph, and the programs that its weights have been built into."""

import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
import torch
from numpy.typing import NDArray
from onnx import helper
from torch.fx import Node

from .._core import borrow_array
from .._model import Model, _load_bytes
from .converters import convert
from .onnx_writer import NUMPY_TYPES, OPSET, Writer, element_type, fake, require, shape_of
from .weights import Snapshot, is_watchable

aten = torch.ops.aten

# A guess: weights are often replaced once, by a checkpoint. Those that go on changing are fed.
_MOST_CHANGES = 2
# A protobuf holds 2 GB. The largest weights are fed until the others fit.
_MOST_CONSTANT_BYTES = 2000 << 20
# A guess. A table that is only looked up gains nothing from being a constant, and is not copied.
_SMALLEST_FED_TABLE = 1 << 20
_LOOKUPS = (
    aten.embedding.default,
    aten._embedding_bag.default,
    aten._embedding_bag_forward_only.default,
)


class CannotCompile(Exception):
    pass


class _Program(NamedTuple):
    model: Model
    snapshot: Snapshot


def _as_array(operand: torch.Tensor | int) -> NDArray[Any]:
    """Unlike `numpy()`, this leaves a tensor resizable, and does not count as a write to it."""
    if isinstance(operand, int):
        if operand < 0:
            raise CannotCompile("an integer argument is negative")
        return np.empty((operand, 0), np.float32)
    if not operand.is_contiguous() or operand.is_neg():
        operand = operand.resolve_neg().contiguous()
    dtype = NUMPY_TYPES[operand.dtype]
    return borrow_array(operand.const_data_ptr(), operand.shape, dtype, operand)


def _memory_order(node: Node) -> list[int]:
    """The axes, outermost first, as PyTorch would have laid the result out."""
    shape = shape_of(node)
    strides = [getattr(getattr(s, "node", None), "expr", s) for s in fake(node).stride()]
    left = [axis for axis, size in enumerate(shape) if size != 1]
    order: list[int] = []
    while left and 0 not in shape:
        span = math.prod(shape[axis] for axis in order)
        inner = [axis for axis in left if _same_size(strides[axis], span)]
        require(inner, "a result with gaps between its elements")
        order.insert(0, inner[-1])
        left.remove(inner[-1])
    moved = iter(order)
    return [next(moved) if axis in order else axis for axis in range(len(shape))]


def _same_size(stride: Any, span: Any) -> bool:
    """PyTorch writes a size in a stride as `Max(1, size)`, which differs only for no elements."""
    plain = sympy.sympify(stride).replace(
        lambda e: type(e).__name__ == "Max" and len(e.args) == 2 and e.args[0] == 1,
        lambda e: e.args[1],
    )
    return sympy.expand(plain - span) == 0


def _is_fed_table(node: Node) -> bool:
    is_large = math.prod(shape_of(node)) * fake(node).element_size() >= _SMALLEST_FED_TABLE
    return is_large and all(user.target in _LOOKUPS for user in node.users)


class Part:
    """Nodes that run as one request. `operands` are the nodes whose values a call takes.

    A weight is a constant of the program for as long as it is known to be unchanged. PyTorch uses
    one graph for all modules of a class, so each set of weights has its own program.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        sizes: Mapping[sympy.Symbol, Node],
        *,
        weights: Collection[str],
        options: Mapping[str, Any],
        notice: Callable[[str], None],
    ) -> None:
        self._options, self._notice = options, notice
        writer = Writer()
        for node in nodes:
            convert(writer, node)
        self._outputs = [self._write_output(writer, node) for node in outputs]
        declared = {n.name: (fake(n).dtype, shape_of(n)) for n in inputs}
        axes = {
            size: (name, axis)
            for name, (_, shape) in reversed(declared.items())
            for axis, size in enumerate(shape)
        }
        self.operands = list(inputs)
        # A size that no input has is fed as the length of an empty tensor, and so stays open.
        for symbol in [symbol for symbol in writer.symbols if symbol not in axes]:
            self.operands.append(sizes[symbol])
            declared[sizes[symbol].name] = (torch.float32, [symbol, sympy.Integer(0)])
            axes[symbol] = (sizes[symbol].name, 0)
        for symbol in list(writer.symbols):
            writer.define_symbol(symbol, *axes[symbol])
        self._names = list(declared)
        self._declarations = [
            helper.make_tensor_value_info(
                name, element_type(dtype), [int(s) if s.is_Integer else str(s) for s in shape]
            )
            for name, (dtype, shape) in declared.items()
        ]
        self._graph = writer.graph([], [name for name, _ in self._outputs])
        self._constants = tuple(
            position
            for position, node in enumerate(inputs)
            if (node.name in weights or node.op == "get_attr")
            and all(size.is_Integer for size in shape_of(node))
            and not _is_fed_table(node)
        )
        self._changes: Counter[int] = Counter()
        self._programs: dict[tuple[int, ...], _Program] = {}
        self._owners: dict[tuple[int, int], weakref.ref[torch.Tensor]] = {}
        self._lock = threading.Lock()

    @staticmethod
    def _write_output(writer: Writer, node: Node) -> tuple[str, list[int] | None]:
        """The output's name, and the permutation that gives it PyTorch's strides."""
        order = _memory_order(node)
        if order == sorted(order):
            return writer("Identity", writer.values[node]), None
        return writer("Transpose", writer.values[node], perm=order), np.argsort(order).tolist()

    def as_function(self) -> Callable[..., list[torch.Tensor]]:
        """A graph calls only what has a name."""

        def compiled_part(*operands: Any) -> list[torch.Tensor]:
            return self._run(operands)

        return compiled_part

    def _run(self, operands: Sequence[Any]) -> list[torch.Tensor]:
        with self._lock:
            model = self._model_for(operands)
            fed = self._fed
        results = model.run({name: _as_array(operands[position]) for position, name in fed})
        return [
            torch.from_numpy(results[name])
            if order is None
            else torch.from_numpy(results[name]).permute(order).detach()
            for name, order in self._outputs
        ]

    def _model_for(self, operands: Sequence[Any]) -> Model:
        weights = [operands[position] for position in self._constants]
        key = tuple(map(id, weights))
        if program := self._programs.get(key):
            changed = program.snapshot.changed(weights)
            if not changed:
                return program.model
            self._changes.update(self._constants[index] for index in changed)
            self._programs.pop(key, None)
        self._choose_constants(operands)
        return self._compile(operands)

    def _choose_constants(self, operands: Sequence[Any]) -> None:
        kept = [p for p in self._constants if self._changes[p] <= _MOST_CHANGES]
        if len(kept) < len(self._constants):
            self._notice("weights that keep changing are read at each call, which is slower")
        watched = [position for position in kept if is_watchable(operands[position])]
        if len(watched) < len(kept):
            self._notice(
                "weights whose memory is shared, as with NumPy or a mapped file, are read at each "
                "call, which is slower; compile a copy.deepcopy of the module to avoid that"
            )
        watched.sort(key=lambda position: operands[position].nbytes)
        while sum(operands[position].nbytes for position in watched) > _MOST_CONSTANT_BYTES:
            watched.pop()
        if len(watched) < len(self._constants):
            self._constants = tuple(sorted(watched))
            self._programs.clear()
        self._fed = [entry for entry in enumerate(self._names) if entry[0] not in watched]

    def _compile(self, operands: Sequence[Any]) -> Model:
        weights = [operands[position] for position in self._constants]
        key, snapshot = tuple(map(id, weights)), Snapshot(weights)
        source = helper.make_model(self._graph, opset_imports=[helper.make_opsetid("", OPSET)])
        source.graph.input.extend(self._declarations[position] for position, _ in self._fed)
        for position, weight in zip(self._constants, weights, strict=True):
            source.graph.initializer.add(
                name=self._names[position],
                data_type=element_type(weight.dtype),
                dims=weight.shape,
                raw_data=_as_array(weight).tobytes(),
            )
        model = _load_bytes(source.SerializeToString(), **self._options)
        self._programs[key] = _Program(model, snapshot)
        for position, weight in zip(self._constants, weights, strict=True):
            self._watch_lifetime(position, weight)
        return model

    def _watch_lifetime(self, position: int, weight: torch.Tensor) -> None:
        """Programs go when a weight of theirs is freed, which also counts as a change."""
        programs, changes, owners, identity = (
            self._programs,
            self._changes,
            self._owners,
            id(weight),
        )

        def drop(_: Any) -> None:
            del owners[position, identity]
            changes[position] += 1
            for key in list(programs):
                if identity in key:
                    programs.pop(key, None)

        if (position, identity) not in owners:
            owners[position, identity] = weakref.ref(weight, drop)
