"""`load` and `compile`, and the model that they return."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _core
from ._options import Options, StrPath, checked, checked_names, checked_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


class TensorInfo(NamedTuple):
    """A tensor as the model declares it. None is unknown, and a size of -1 is open."""

    name: str
    dtype: str | None
    shape: tuple[int, ...] | None


class Model(_core.Model):
    """A compiled model, as `load` returns it. Any number of threads may call `run` at once."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]

    def new_state(
        self,
        pairs: Mapping[str, str] | None = None,
        initial: Mapping[str, _core.Input] | None = None,
    ) -> _core.State:
        """An empty state for `run`, which carries some outputs over to the next request.

        Args:
            pairs: For each input that it feeds, the output that is its next value. By default,
                `past_key_values.X` is paired with `present.X`.
            initial: First values for some of those inputs. The others start empty, or as zeros.
        """
        if not isinstance(pairs, Mapping | None):
            raise _core.Error(
                "`pairs` is not a mapping\n  fix: write it as in pairs={'h_in': 'h_out'}"
            )
        return self._new_state(pairs or {}, {} if initial is None else initial)

    def save(self, path: StrPath, inputs: Mapping[str, _core.Input] | None = None) -> None:
        """Write a .twm file, which `load` reads without compiling.

        Args:
            path: The file. It is written whole or not at all.
            inputs: A typical request, for a model that declares too little to compile without one.
        """
        self._save(checked_path("the path", path), {} if inputs is None else inputs)

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[Any, ...]]:
        """A pickle holds the .twm file, so it needs neither the original nor the same machine."""
        return load_bytes, (self._saved_content(), self._placement())


def load(path: StrPath, *, inputs: Sequence[str] = (), **options: Unpack[Options]) -> Model:
    """Read and compile a model.

    Args:
        path: The model. Its format is told by content, but a compiled one must end in `.twm`.
        inputs: Tensors inside the model that requests will feed; what only they need is left out.
        options: Any of `tilewright.Options`, such as `outputs`, `shapes`, `device` and `threads`.

    Raises:
        Error: With the cause and the remedy, if the model or an option is at fault.
    """
    return _prepared(Model(checked_path("the path", path), checked(options)), inputs)


def load_compiled(content: bytes, **options: Unpack[Options]) -> Model:
    """`load` for the content of a .twm file, which is kept off the disk.

    This runs the machine code in it, so trust `content` as you would a program.
    """
    return _prepared(Model(content, checked(options) | {"no_cache": True}, "compiled"))


def _load_bytes(data: bytes, *, inputs: Sequence[str] = (), **options: Unpack[Options]) -> Model:
    """`load` for the content of a model's file, which is kept off the disk. Refuses a .twm file."""
    return _prepared(Model(data, checked(options), "content"), inputs)


def load_bytes(content: bytes, options: Options) -> Model:
    """Unpickle a model. Pickles name this function, so its name and arguments must stay."""
    return _prepared(Model(content, checked(options), "compiled"))


def _prepared(model: Model, inputs: Sequence[str] = ()) -> Model:
    model.inputs, model.outputs = (
        [TensorInfo(name, dtype, None if dims is None else tuple(dims)) for name, dtype, dims in of]
        for of in model._prepare(checked_names("inputs", inputs))
    )
    return model


def compile(
    path: StrPath,
    save: StrPath,
    *,
    inputs: Mapping[str, _core.Input] | None = None,
    **options: Unpack[Options],
) -> None:
    """Compile a model to a .twm file, as the command does.

    Args:
        path: The model.
        save: The file to write.
        inputs: A typical request, for a model that declares too little to compile without one.
        options: Any of `tilewright.Options`. With `target`, the file is for another machine.
    """
    load(path, inputs=list(inputs or ()), **options).save(save, inputs)
