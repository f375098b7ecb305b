"""Assemble a run file from its replicates, whether they were trained now, by other jobs or for an earlier run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from mfnode.fingerprints import Fingerprint
from mfnode.spec import Spec
from mfnode.spec.training import rounded
from mfnode.store import attribute_digest, netcdf
from mfnode.store.fingerprints import embed_fingerprint
from mfnode.store.schema import Writer, creating, stamp

_FROM_DATA = ("label_noise_train", "label_noise_holdout", "encoding", "notes")
_NOT_TRAINED = ("replicate", "xi", "zeta", attribute_digest.NAME)  # variables that `write_run` fills itself
_WHERE = ("device", "kernels")


class Piece(NamedTuple):
    """Part of a variable, as it lies in the file. The first slice is over replicates."""

    name: str
    place: tuple[slice, ...]
    values: np.ndarray


class Replicates(Protocol):
    replicates: range
    about: dict[str, Any]  # s, param, kept, time_before, seconds, device and kernels

    def pieces(self) -> Iterator[Piece]: ...


class EarlierRun:
    """The replicates in a run file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with netcdf.opened(path) as file:
            self.replicates = range(len(file["replicate"]))
            self.about = netcdf.attributes_of(file) | {
                name: file[name][:].tolist() for name in ("s", "param")
            }
            clouds = ("replicate", "t", "particle", "param")
            self.about["kept"] = [name for name, each in file.variables.items() if each.dimensions == clouds]

    def pieces(self) -> Iterator[Piece]:
        with netcdf.opened(self.path) as file:
            for name, variable in file.variables.items():
                if variable.dimensions[0] == "replicate" and name not in _NOT_TRAINED:
                    yield from (Piece(name, index, variable[index]) for index in netcdf.chunks_of(variable))


def depths(spec: Spec) -> np.ndarray:
    """The n + 1 nodes."""
    return rounded(np.linspace(0, spec.network.horizon, spec.network.layers + 1))


def _copy_data(data: Path, file: Writer, dtype: str) -> None:
    with netcdf.opened(data) as source:
        file.file.setncatts({name: source.getncattr(name) for name in _FROM_DATA if name in source.ncattrs()})
        file.put("sample_weight", ["sample"], source["sample_weight"][:])
        for variable in (source["xi"], source["zeta"]):
            copy = file.declare(
                variable.name, dict(zip(variable.dimensions, variable.shape, strict=True)), dtype
            )
            for index in netcdf.chunks_of(copy):
                copy[index] = variable[index]


def _declare(file: Writer, spec: Spec, s: list[float], labels: list[str], kept: list[str]) -> None:
    network, dtype = spec.network, spec.compute.dtype
    coordinates = {"replicate": range(spec.replicates), "s": s, "t": depths(spec)[:-1], "param": labels}
    for name, values in coordinates.items():
        file.put(name, [name], np.array(values))
    lead = {"replicate": spec.replicates, "s": len(s)}
    cloud = {"t": network.layers, "particle": network.blocks * network.particles, "param": len(labels)}
    theta = file.declare("theta", lead | cloud, dtype)
    for name in kept:
        file.declare(name, {"replicate": spec.replicates} | cloud, dtype)
    if network.blocks > 1:
        lead["block"] = network.blocks
        file.put("block", ["block"], np.arange(network.blocks))
        file.put("particle_block", ["particle"], np.arange(cloud["particle"]) // network.particles)
        theta.coordinates = "particle_block"
    for name in ("cost_train", "cost_holdout"):
        file.declare(name, lead, np.float64)[...] = np.nan
    if traced := spec.training.traced:
        file.put("node", ["node"], depths(spec))
        path = {"node": network.layers + 1, "traced": traced, "state": file["xi"].shape[2]}
        for name in ("x", "adjoint"):
            file.declare(name, lead | path, dtype)


def write_run(
    path: Path,
    spec: Spec,
    data: Path,
    parts: Sequence[Replicates],
    identity: Mapping[str, Any],
    fingerprint: Fingerprint | None = None,
) -> None:
    """`parts` must cover the spec's replicates. They may overlap, or go beyond."""
    about = parts[0].about
    places = {
        name: sorted({one for part in parts for one in part.about[name].split(", ")}) for name in _WHERE
    }
    attributes = stamp(
        "run",
        **identity,
        **{name: ", ".join(values) for name, values in places.items()},
        time_before=about["time_before"],
        noise_stream=about.get("noise_stream", 0),
        seconds=sum(part.about["seconds"] for part in parts),
    )
    with creating(path, attributes) as file:
        if fingerprint is not None:
            embed_fingerprint(file.file, fingerprint)
        _copy_data(data, file, spec.compute.dtype)
        _declare(file, spec, about["s"], about["param"], about["kept"])
        digests = attribute_digest.compute_digests(netcdf.attributes_of(file.file))[: spec.replicates]
        file.put(
            attribute_digest.NAME,
            attribute_digest.DIMENSIONS,
            np.repeat(digests[:, None], len(about["s"]), 1),
        )
        for name, (rows, *rest), values in (piece for part in parts for piece in part.pieces()):
            if (count := min(rows.stop, spec.replicates) - rows.start) > 0:
                file[name][slice(rows.start, rows.start + count), *rest] = values[:count]
