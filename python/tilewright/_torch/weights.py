"""Tells whether weights have changed, without reading them at each call.

A tensor's version misses writes through `.data`. But PyTorch can mark a storage as copy-on-write,
and clears the mark whenever it gives out a pointer that may be written through. With no second
owner that copies nothing. Some readers clear the mark too, so a hash then decides.
"""

import ctypes
import hashlib
import threading
import weakref
from collections.abc import Sequence

import torch

_is_marked = torch._C._is_cow_tensor
_lock = threading.RLock()


class _Content:
    """The hash of a storage, which holds while it is marked. All programs that use it share it."""

    rehashes = 0
    """Of all storages. While it stays the same, no mark has been cleared and set again."""

    def __init__(self) -> None:
        self.digest: bytes | None = None
        self.former_memory: torch.UntypedStorage | None = None
        """Kept, since another thread may be reading it."""
        self.aliases: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()


_contents: weakref.WeakKeyDictionary[torch.UntypedStorage, _Content] = weakref.WeakKeyDictionary()


def _content(tensor: torch.Tensor) -> _Content:
    return _contents.setdefault(tensor.untyped_storage(), _Content())


def _may_be_exported(tensor: torch.Tensor) -> bool:
    """A NumPy array writes unseen. It holds the storage, and has made it one of fixed size."""
    storage = tensor.untyped_storage()
    # The weight holds it too, as do `storage` and the tensor that the weight may be a view of.
    known_holders = 2 + (tensor._base is not None) + len(_content(tensor).aliases)
    return not storage.resizable() and torch._C._storage_Use_Count(storage._cdata) > known_holders


def _is_in_checkpoint(address: int) -> bool:
    """Whether it is in a private mapping of a safetensors file, as after `from_pretrained`."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            for span, mode, *_, path in (line.rstrip().split(maxsplit=5) for line in maps):
                start, end = (int(bound, 16) for bound in span.split(b"-"))
                if start <= address < end and mode.endswith(b"p") and path.startswith(b"/"):
                    with open(path, "rb") as file:
                        return file.read(10)[8:] == b'{"'
    except OSError:
        pass
    return False


def _mark(tensor: torch.Tensor) -> bool:
    """Only PyTorch's own memory can be marked."""
    try:
        with torch.no_grad():
            torch._lazy_clone(tensor)
    except RuntimeError:
        return False
    return True


def _move_to_own_memory(tensor: torch.Tensor) -> None:
    """The storage stays the same object, so every view follows."""
    storage = tensor.untyped_storage()
    other = _content(tensor).former_memory = storage.clone()
    storage._swap_data_ptr_(other)


def _digest(tensor: torch.Tensor) -> bytes | None:
    """Marks the storage. None if a write to it could go unseen."""
    content = _content(tensor)
    if content.digest is not None and _is_marked(tensor):
        return content.digest
    content.digest = None
    _Content.rehashes += 1
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or _may_be_exported(tensor):
        return None
    if not _mark(tensor) and _is_in_checkpoint(tensor.const_data_ptr()):
        _move_to_own_memory(tensor)
        _mark(tensor)
    if not _is_marked(tensor):
        return None
    size = tensor.untyped_storage().nbytes()
    memory = (ctypes.c_char * size).from_address(torch._C._data_address(tensor)) if size else b""
    content.digest = hashlib.sha256(memory).digest()
    return content.digest


def is_watchable(tensor: torch.Tensor) -> bool:
    with _lock:
        return _digest(tensor) is not None


class Snapshot:
    """What some watchable tensors hold now."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        with _lock:
            self._digests = [_digest(tensor) for tensor in tensors]
            self._aliases = [tensor.detach() for tensor in tensors]
            for alias in self._aliases:
                _content(alias).aliases[id(alias)] = alias
            self._rehashes = _Content.rehashes

    def changed(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        """The positions of those that may no longer hold the same."""
        with _lock:
            if (
                self._rehashes == _Content.rehashes
                and all(map(_is_marked, self._aliases))
                and all(map(torch.Tensor.is_set_to, tensors, self._aliases))
            ):
                return []
            changed = [
                index
                for index, (tensor, alias) in enumerate(zip(tensors, self._aliases, strict=True))
                if not tensor.is_set_to(alias) or (_digest(tensor) or b"") != self._digests[index]
            ]
            if not changed:
                self._rehashes = _Content.rehashes
            return changed
