"""What `init.from` gives: the end of an earlier run, or an array, and the noise that follows it.

Noise is addressed by seed, stream and tick. A start must not be followed by the noise that produced it. So a run is
continued at the next tick of its own stream, and an array, which has no history, selects a stream by its values.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from mfnode.errors import UserError, within
from mfnode.provenance import signature
from mfnode.spec import Spec
from mfnode.spec.held import held, is_held
from mfnode.spec.training import TrainingKeys
from mfnode.store import validation
from mfnode.store.checks import verify
from mfnode.store.datasets import open_checked

DIMS = validation.SCHEME_STATE_DIMENSIONS


@dataclass(frozen=True)
class Start:
    theta: Any  # over DIMS, as is each of `kept`
    kept: dict[str, Any] = field(default_factory=dict)
    time_before: float = 0.0
    noise_stream: int = 0


@lru_cache(maxsize=8)
def _verified(path: Path, _signature: object) -> None:
    verify(path, "run")


def _derive_stream(content: bytes) -> int:
    """Return a 63-bit stream number that is a hash of `content`."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1


def _derive_array_stream(array: np.ndarray) -> int:
    """Return the stream of an `array` over DIMS.

    An axis along which it is constant counts once. So runs of different sizes that broadcast one array stay coupled.
    """
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if not array.strides[axis] or (array == first).all():
            array = first
    values = np.asarray(array + 0.0, "<f8")  # the sum turns -0.0 into 0.0
    return _derive_stream(repr(array.shape).encode() + values.tobytes())


def _derive_run_stream(run: xr.Dataset, training: TrainingKeys) -> int:
    """Return the stream of `run`, or a new one if `training` would address numbers that `run` has used."""
    stream = int(run.attrs.get("noise_stream", 0))
    earlier = TrainingKeys.model_construct(**validation.read_spec(run)["training"])
    has_longer_ticks = training.tick > earlier.tick * (1 + 1e-9)
    if has_longer_ticks or (earlier.noise, training.noise) == ("per_layer", "shared"):
        return _derive_stream(repr((stream, float(run.attrs["time_before"]))).encode())
    return stream


def _order_by_name(values: xr.DataArray, labels: Sequence[str] | None) -> xr.DataArray:
    """Return `values` over DIMS, unless it has none of their names and so is matched by position."""
    if not set(values.dims) & {*DIMS, "s"}:
        return values
    values = values.squeeze([dim for dim in values.dims if dim not in DIMS and values.sizes[dim] == 1])
    if unknown := [str(dim) for dim in values.dims if dim not in DIMS]:
        raise UserError(
            f"the array varies along `{unknown[0]}`, which is not among {', '.join(DIMS)}. Select one index of it, "
            "or rename it."
        )
    if labels and "param" in values.indexes and values["param"].dtype.kind in "OUT":
        values = validation.select_parameters(values.to_dataset(name="theta"), labels, "the spec")["theta"]
    if "t" in values.indexes:
        values = values.sortby("t")
    return values.expand_dims([dim for dim in DIMS if dim not in values.dims]).transpose(*DIMS)


def broadcast_particles(values: Any, shape: tuple[int, ...], labels: Sequence[str] | None) -> np.ndarray:
    """Return an array, tensor or `DataArray` in float64, broadcast to `shape` over DIMS.

    A `DataArray` is matched by the names of its dimensions, and by the parameter `labels`.
    """
    if isinstance(values, xr.DataArray):
        values = _order_by_name(values, labels)
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values  # NumPy has no bfloat16
    try:
        array = np.asarray(values).astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise UserError(f"this {type(values).__name__} is not an array of real numbers.") from None
    if not np.isfinite(array).all():
        raise UserError("the array has numbers that are not finite. Replace them.")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise UserError(
            f"the array has shape {list(array.shape)}. Give one that broadcasts to [replicate, t, particle, param] "
            f"= {list(shape)}."
        ) from None


def _read_run(run: xr.Dataset, spec: Spec, shape: tuple[int, ...], labels: Sequence[str] | None) -> Start:
    state, time_before = validation.select_end_state(run)
    if "replicate" not in run.dims:
        state = state.isel(replicate=[0] * shape[0])
    keys = ("replicates", "network.layers", "network.particles × blocks", "p")
    for key, dim, expected in zip(keys, DIMS, shape, strict=True):
        actual = state.sizes[dim]
        if actual < expected or (actual > expected and dim != "replicate"):
            raise UserError(f"the run has {key} = {actual}, and the spec has {expected}. Make them agree.")
    if labels:
        state = validation.select_parameters(state, labels, "the spec")
    clouds = {str(name): array for name, array in state.items()}
    return Start(clouds.pop("theta"), clouds, time_before, _derive_run_stream(run, spec.training))


def start_of(spec: Spec, params: int, labels: Sequence[str] | None = None) -> Start | None:
    """None for a start from the prior. One that does not fit the spec, or the parameter `labels`, is refused."""
    source, network = spec.init.source, spec.network
    if not source:
        return None
    shape = (spec.replicates, network.layers, network.particles * network.blocks, params)
    with within("init.from"):
        if is_held(source):
            given = held(source, "the start")
        elif source.endswith(".npy"):
            try:
                given = np.load(source, mmap_mode="r", allow_pickle=False)
            except (ValueError, OSError, EOFError):
                raise UserError(f"{source} is not an array of numbers. Write it with numpy.save.") from None
        else:
            _verified(Path(source), signature(Path(source)))
            given = open_checked(source)
        if isinstance(given, xr.Dataset):
            return _read_run(given, spec, shape, labels)
        theta = broadcast_particles(given, shape, labels)
        return Start(theta, noise_stream=_derive_array_stream(theta))
