"""Chooses, loads and warms the version of a model that takes traffic."""

import fcntl
import logging
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kserve.errors import InvalidInput
from prometheus_client import Counter, Gauge

from .. import _core
from .._model import Model

# A guess. A version loads once two looks in a row have found the same files.
POLL_SECONDS = 0.5

_MODEL_PATTERNS = ("*.twm", "*.onnx", "*/saved_model.pb", "*.pb", "*.pbtxt", "*.meta")

_SERVED = Gauge("tilewright_model_version", "The version that takes traffic", ["model_name"])
_FAILED = Counter("tilewright_load_failures", "Versions that did not load", ["model_name"])

logger = logging.getLogger("tilewright")


class _File(NamedTuple):
    path: Path
    inode: int
    size: int
    modified_ns: int


_Listing = frozenset[_File]


@dataclass(frozen=True)
class Version:
    """A request keeps the version that it started on, and so keeps it loaded."""

    number: int
    model: Model
    is_warm: bool

    def input_names(self, given: list[str]) -> list[str]:
        """`given`, as the model spells them. They must be its inputs, each once.

        A model would take any of its tensors, and compile for them, which no client may cause.
        """
        declared = [input.name for input in self.model.inputs]
        if given == declared:
            return given
        spellings = {
            name.removesuffix(":0") + port: name for name in declared for port in ("", ":0")
        }
        spellings |= {name: name for name in declared}
        for name in given:
            if name not in spellings:
                raise InvalidInput(f"the model has no input {name!r}; it has {declared}")
        names = [spellings[name] for name in given]
        if missing := set(declared) - set(names):
            raise InvalidInput(f"the request lacks the inputs {sorted(missing)}")
        if len(names) > len(declared):
            raise InvalidInput("the request gives an input twice")
        return names


def _is_saved_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("saved_model.pb", "saved_model.pbtxt"))


def _list_files(folder: Path) -> _Listing:
    files = set()
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            try:
                status = path.stat()
            except OSError:
                continue  # Renamed since, or a dangling link. Loading says so if it matters.
            files.add(_File(path, status.st_ino, status.st_size, status.st_mtime_ns))
    return frozenset(files)


def _is_being_written(path: Path) -> bool:
    """Linux refuses a read lease on a file that is open for writing. False if it cannot tell."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # A writer that arrives meanwhile would raise SIGIO, which ends a process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGWINCH)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        # NFS gives the same refusal to a client that holds no delegation.
        return isinstance(error, BlockingIOError) and _is_on_local_disk(descriptor)
    finally:
        os.close(descriptor)
    return False


def _is_on_local_disk(descriptor: int) -> bool:
    device = os.fstat(descriptor).st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        kinds = [line.partition(" - ")[2] for line in mounts if line.split()[2] == number]
    return not any(kind.startswith(("nfs", "cifs", "smb")) for kind in kinds)


def _model_in(folder: Path) -> Path:
    if _is_saved_model(folder):
        return folder
    for pattern in _MODEL_PATTERNS:
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) > 1:
            raise _core.Error(f"{folder} holds both {found[0]} and {found[1]}\n  fix: keep one")
        if found:
            return found[0].parent if "/" in pattern else found[0]
    raise _core.Error(
        f"{folder} holds no model\n"
        "  fix: put a SavedModel there, or one .twm, .onnx, .pb, .pbtxt or .meta file"
    )


class Versions:
    """One model, as version 1, or the highest of a folder's numbered versions that loads.

    One thread calls `refresh`, and any may read `current` and `failures`.
    """

    current: Version
    failures: dict[int, str]
    """Why each version that would be preferred to the current one did not load."""

    def __init__(self, name: str, path: Path, load: Callable[[Path], Model]) -> None:
        """Waits for a version that is being copied in. Raises `Error` if none loads."""
        self.name, self._path, self._load = name, path, load
        self.failures = {}
        self.is_folder = path.is_dir() and not _is_saved_model(path)
        self._seen: dict[int, _Listing] = {}
        self._tried: dict[int, _Listing] = {}
        self._served: tuple[int, _Listing] | None = None
        _FAILED.labels(name)
        if not self.is_folder:
            self._serve(self._load_warm(1, path))
            return
        while self.refresh() and not self._served:
            time.sleep(POLL_SECONDS)
        if self._served:
            return
        if self.failures:
            raise _core.Error(f"no version in {path} loads: {self.failures[max(self.failures)]}")
        raise _core.Error(
            f"{path} holds neither a SavedModel nor numbered versions\n"
            f"  fix: give the model's file, or put it in {path / '1'}"
        )

    def refresh(self) -> bool:
        """Look at the folder once. Returns whether a version is waited for, as it still changes."""
        folders = self._numbered_folders()
        before, self._seen = self._seen, {}
        failures, waiting = {}, False
        for number in sorted(folders, reverse=True):
            files = self._seen[number] = _list_files(folders[number])
            if (number, files) == self._served:
                break
            if self._tried.get(number) == files and number in self.failures:
                failures[number] = self.failures[number]
            elif before.get(number) != files or any(_is_being_written(f.path) for f in files):
                waiting = True
                if not self._served and not before:
                    break  # At the start, an older version must not overtake one that is whole.
            else:
                try:
                    if self._try(number, folders[number], files):
                        break
                    waiting = True
                except Exception as error:  # Whatever it is, the old version goes on.
                    self._tried[number], failures[number] = files, str(error)
                    _FAILED.labels(self.name).inc()
                    logger.error("version %d of %s is not served: %s", number, self.name, error)
            if self._served and self._served[0] == number:
                break  # What is loaded outlives damage to its files.
        self.failures = failures
        return waiting

    def _numbered_folders(self) -> dict[int, Path]:
        try:
            names = sorted(os.listdir(self._path))
        except OSError as error:
            if self._served:
                return {}
            raise _core.Error(f"cannot read {self._path}: {error}\n  fix: allow it") from None
        numbered = (self._path / name for name in names if name.isascii() and name.isdigit())
        return {int(path.name): path for path in numbered if os.path.isdir(path)}

    def _try(self, number: int, folder: Path, files: _Listing) -> bool:
        """False if the files changed while they were read."""
        version = self._load_warm(number, _model_in(folder))
        if _list_files(folder) != files:
            return False
        self._serve(version, files)
        return True

    def _load_warm(self, number: int, path: Path) -> Version:
        model = self._load(path)
        try:
            excuse = _core.warm_up(model)
        except _core.Error as error:
            excuse = str(error).partition("\n")[0]
            # A sound model may refuse made-up values, as one that parses its input does. But not
            # if the version that it is to replace took the same.
            old = self.current if self._served else None
            is_worse = old and old.is_warm and old.model.inputs == model.inputs
            if is_worse or excuse.startswith("internal error"):
                raise _core.Error(excuse) from None
        if excuse:
            logger.warning("version %d of %s is not warmed: %s", number, self.name, excuse)
        return Version(number, model, is_warm=not excuse)

    def _serve(self, version: Version, files: _Listing = frozenset()) -> None:
        self.current, self._served = version, (version.number, files)
        _SERVED.labels(self.name).set(version.number)
        logger.info("version %d of %s takes traffic", version.number, self.name)
