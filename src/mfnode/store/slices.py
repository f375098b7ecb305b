"""The replicates of an unfinished run, in slices that are trained together. Each has a folder:

    3-7.npz        a segment: checkpoints 3 to 7
    state.npz      the resume point, written after the segments that it lists
    finished.npz   the same, once the last step is taken

Each file appears by rename, and the zip format checksums it. A name fixes its content, so a second writer
does no harm.
"""

import json
import logging
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from mfnode.errors import UserError
from mfnode.store.atomic import beside, publishing, require_leases
from mfnode.store.runs import Piece

log = logging.getLogger("mfnode")
Arrays = dict[str, np.ndarray]
_MOST_HELD = 2**26  # bytes of checkpoints kept in memory
_DAMAGED = (FileNotFoundError, ValueError, EOFError, KeyError, zipfile.BadZipFile)


def _load(path: Path) -> Arrays:
    with path.open("rb") as stream, np.load(stream, allow_pickle=False) as file:
        return dict(file)


def _write(path: Path, arrays: Arrays) -> None:
    with publishing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


@dataclass
class Slice:
    folder: Path
    replicates: range
    about: dict[str, Any] = field(default_factory=dict)  # what the run file will say, and the step reached
    state: Arrays = field(default_factory=dict)  # of the scheme, at that step
    segments: list[str] = field(default_factory=list)
    held: dict[int, Arrays] = field(default_factory=dict)  # the checkpoints since, as [replicates, ...]
    held_bytes: int = 0

    @property
    def is_finished(self) -> bool:
        return (self.folder / "finished.npz").exists()

    @property
    def resume_file(self) -> Path:
        return self.folder / ("finished.npz" if self.is_finished else "state.npz")

    @property
    def is_full(self) -> bool:
        return self.held_bytes > _MOST_HELD

    def add(self, index: int, checkpoint: Arrays) -> None:
        self.held[index] = checkpoint
        self.held_bytes += 1000 + sum(array.nbytes for array in checkpoint.values())

    def save(self, finished: bool = False) -> None:
        if self.held:
            name = f"{min(self.held)}-{max(self.held)}.npz"
            _write(self.folder / name, self._stacked())
            self.segments.append(name)
            self.held, self.held_bytes = {}, 0
        contents = np.array(json.dumps({"about": self.about, "segments": self.segments}))
        _write(
            self.folder / ("finished.npz" if finished else "state.npz"), {**self.state, "contents": contents}
        )

    def resume(self) -> bool:
        """Take up what was saved, if it and all its segments are sound."""
        if not (file := self.resume_file).exists():
            return False
        with suppress(OSError, *_DAMAGED):  # a read error may pass
            return self._read(file)
        try:
            return self._read(file)
        except _DAMAGED:
            log.warning("The resume files in %s are damaged, so those replicates start again.", self.folder)
            self.discard()
            return False
        except OSError as error:
            raise UserError(
                f"cannot read the resume point in {self.folder}: {error.strerror}. It is kept: run the same "
                "command again. To start afresh, delete that folder."
            ) from None

    def _read(self, file: Path) -> bool:
        state = _load(file)
        contents = json.loads(state.pop("contents").item())
        for name in contents["segments"]:
            _load(self.folder / name)
        self.state, self.about, self.segments = state, contents["about"], contents["segments"]
        return True

    def without_theta(self) -> Self:
        """Free the particles of a finished slice, which its last checkpoint holds too."""
        self.state = {name: self.state[name] for name in self.about["kept"]}
        return self

    def pieces(self) -> Iterator[Piece]:
        for name in self.segments:
            yield from self._pieces(int(name.partition("-")[0]), _load(self.folder / name))
        if self.held:
            yield from self._pieces(min(self.held), self._stacked())
        for name in self.about["kept"]:
            yield Piece(name, (self._rows,), self.state[name])

    def _pieces(self, first: int, segment: Arrays) -> Iterator[Piece]:
        for name, array in segment.items():
            yield Piece(name, (self._rows, slice(first, first + array.shape[1])), array)

    @property
    def _rows(self) -> slice:
        return slice(self.replicates.start, self.replicates.stop)

    def _stacked(self) -> Arrays:
        checkpoints = list(self.held.values())
        return {name: np.stack([each[name] for each in checkpoints], 1) for name in checkpoints[0]}

    def discard(self) -> None:
        require_leases()
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            self.folder.parent.rmdir()


@dataclass(frozen=True)
class Unfinished:
    """All the slices of one output. Those of other specs or other code lie in other folders."""

    output: Path
    replicate_keys: tuple[str, ...]  # new slices are stored under the first; those of the others are reused

    @property
    def folder(self) -> Path:
        return self._directories[0]

    @property
    def _directories(self) -> list[Path]:
        return [beside(self.output, f"partial-{key}") for key in self.replicate_keys]

    def slice(self, replicates: range) -> Slice:
        return Slice(self.folder / f"{replicates.start}-{replicates.stop}", replicates)

    def slices(self) -> list[Slice]:
        paths = (path for directory in self._directories for path in directory.glob("[0-9]*-*[0-9]"))
        slices = (Slice(path, range(*map(int, path.name.split("-")))) for path in paths)
        return sorted(slices, key=lambda each: (each.replicates.start, each.replicates.stop))

    def discard(self) -> None:
        require_leases()
        for directory in self._directories:
            shutil.rmtree(directory, ignore_errors=True)


def gaps(wanted: range, held: list[range]) -> list[range]:
    """The stretches of `wanted` that lie in none of `held`."""
    found, start = [], wanted.start
    for each in sorted(held, key=lambda each: each.start):
        found.append(range(start, min(each.start, wanted.stop)))
        start = max(start, each.stop)
    return [gap for gap in (*found, range(start, wanted.stop)) if gap]
