"""Fingerprints: numerical summaries of what user code computes, which are compared within a rounding tolerance.

A cache key must be exact, and the same code rounds differently on different processors. So a key contains the `id`
of a stored fingerprint that agrees with the observed one, or the observed one's own `id` if none does.
"""

import hashlib
import io
import math
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

ROUNDING_FACTOR = 64  # the tolerance, in units of the machine epsilon times the norm of the summarised values
OPTIONAL_PREFIX = "optional."  # of a name that is compared only if both fingerprints have it
BLOCK_SIZE = 64  # values in one projection. A larger block would dilute a change to a single value


class Sketch(NamedTuple):
    """Summary values, and the absolute difference that rounding can cause in each. Axis 0 is the replicate."""

    values: np.ndarray
    tolerance: np.ndarray


def project_blocks(values: np.ndarray, block_size: int = BLOCK_SIZE) -> tuple[np.ndarray, np.ndarray]:
    """Return a fixed random projection and the Euclidean norm of each block along the last axis of `values`."""
    size = values.shape[-1]
    block_size = max(1, min(block_size, size))
    padded = np.zeros((*values.shape[:-1], -(-size // block_size) * block_size))
    padded[..., :size] = values
    if not np.abs(padded).max(initial=0) < 1e100:  # the squares must be finite
        padded = np.nan_to_num(padded).clip(-1e100, 1e100)
    blocks = padded.reshape(*values.shape[:-1], -1, block_size)
    uniform = np.random.default_rng(0).uniform(-1, 1, block_size)
    weights = uniform + np.copysign(0.5, uniform)  # distinct, and bounded away from zero
    return np.einsum("...i,i", blocks, weights), np.sqrt(np.einsum("...i,...i", blocks, blocks))


def sketch_data(values: np.ndarray, epsilon: float, block_size: int = BLOCK_SIZE) -> Sketch:
    """Sketch `values` [replicate, ..., row] in blocks of rows.

    Args:
        values: finite numbers. Each series along the last axis has its own scale.
        epsilon: the machine epsilon of the run's dtype. Integers are compared exactly whatever it is, and values
            that were computed in float32 are compared at that precision.
        block_size: the number of rows in one projection.
    """
    projection, norm = project_blocks(values, block_size)
    with np.errstate(over="ignore"):
        is_float32 = (values == values.astype(np.float32)).all(-1, keepdims=True)
    is_integer = (values == np.rint(values)).all(-1, keepdims=True)
    precision = np.select([is_integer, is_float32], [np.finfo(float).eps, np.finfo(np.float32).eps], epsilon)
    return Sketch(projection, ROUNDING_FACTOR * precision * norm)


@dataclass(frozen=True)
class Fingerprint:
    """Named summary values. Only an observed fingerprint has `tolerances`; a stored one needs none."""

    values: Mapping[str, np.ndarray]
    tolerances: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_sketches(cls, sketches: Mapping[str, Sketch]) -> "Fingerprint":
        values = {name: sketch.values for name, sketch in sketches.items()}
        return cls(values, {name: sketch.tolerance for name, sketch in sketches.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Fingerprint | None":
        """Return the fingerprint that `to_bytes` wrote, or None if `content` is corrupt."""
        try:
            with np.load(io.BytesIO(content), allow_pickle=False) as file:
                return cls(dict(file))
        except (ValueError, EOFError, OSError, TypeError, zipfile.BadZipFile):
            return None

    def merge(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint({**self.values, **other.values}, {**self.tolerances, **other.tolerances})

    def to_bytes(self) -> bytes:
        np.savez(buffer := io.BytesIO(), **dict(sorted(self.values.items())))  # type: ignore[arg-type]
        return buffer.getvalue()

    @cached_property
    def id(self) -> str:
        checksum = hashlib.sha256()
        for name, array in sorted(self.values.items()):
            checksum.update(f"{name}{array.shape}".encode())
            checksum.update(array.tobytes())
        return checksum.hexdigest()[:16]

    @property
    def replicate_count(self) -> int:
        return max(map(len, self.values.values()), default=1)

    @property
    def _required_names(self) -> set[str]:
        return {name for name in self.values if not name.startswith(OPTIONAL_PREFIX)}

    def measure_deviation(self, stored: "Fingerprint") -> float:
        """Return the largest difference from `stored` over their common replicates, in units of the tolerance."""
        if self._required_names != stored._required_names:
            return math.inf
        deviation = 0.0
        for name in self.values.keys() & stored.values.keys():
            actual, expected = self.values[name], stored.values[name]
            if actual.shape[1:] != expected.shape[1:]:
                return math.inf
            rows = slice(min(len(actual), len(expected)))
            difference = np.abs(actual[rows] - expected[rows])
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios = np.where(difference == 0, 0, difference / self.tolerances[name][rows])
            deviation = max(deviation, float(np.nan_to_num(ratios, nan=math.inf).max(initial=0)))
        return deviation


class Match(NamedTuple):
    fingerprint: Fingerprint  # the one whose `id` goes into cache keys
    ids: tuple[str, ...]  # that `id`, then those of other stored ones that agree on their common replicates


def match_fingerprint(observed: Fingerprint, stored: Iterable[Fingerprint]) -> Match:
    """Select the closest of `stored` that equals `observed` up to rounding, or else `observed` itself."""
    deviations = ((observed.measure_deviation(candidate), candidate) for candidate in stored)
    agreeing = sorted((pair for pair in deviations if pair[0] <= 1), key=lambda pair: (pair[0], pair[1].id))
    candidates = [candidate for _, candidate in agreeing]
    complete = (
        candidate for candidate in candidates if candidate.replicate_count == observed.replicate_count
    )
    selected = next(complete, observed)
    return Match(selected, (selected.id, *sorted({candidate.id for candidate in candidates} - {selected.id})))
