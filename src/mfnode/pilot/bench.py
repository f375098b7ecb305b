"""Where the pilot trains: the user's model, built once, with the pilot's own random numbers and its clock."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from time import process_time
from typing import Any

import torch
from tqdm import tqdm

from mfnode.provenance import canonical
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies.base import independent
from mfnode.training.build import Built, build
from mfnode.training.shapes import table_shape
from mfnode.training.trainer import Trainer

# A study's seed is a digest of the config's seed and of its name, which is never empty.
_NO_STUDY = ""


def own(spec: Spec) -> Spec:
    """The spec with random numbers that no study draws."""
    return independent(spec, _NO_STUDY)


class Bench:
    """`seconds` is the most that the pilot should take, in seconds of one core."""

    def __init__(self, spec: Spec, seconds: float, bar: tqdm) -> None:
        self._began, self._limit, self._bar = process_time(), seconds, bar
        self._models: dict[str, Built] = {}
        self._tables: dict[str, Shape] = {}
        self.seconds: dict[str, float] = {}  # the latest time of each thing that was `timed`
        self.spec = own(spec).changed({"training.step_decay": 0, "network.blocks": 1})
        self.rows = (
            self.shape(self.spec.changed({"data.samples": None})).population if spec.data.file else None
        )

    @property
    def spent(self) -> float:
        return process_time() - self._began

    @property
    def left(self) -> float:
        return self._limit - self.spent

    def show(self, doing: str) -> None:
        self._bar.n = min(self.spent, self._bar.total)
        self._bar.set_description_str(doing)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        began = process_time()
        yield
        self.seconds[name] = process_time() - began

    def at_most(self, samples: int) -> int:
        """So many training samples, or all that a small table has."""
        return min(samples, self.rows or samples)

    def built(self, spec: Spec) -> Built:
        """The user's file is loaded and traced once for each problem, and not for each run."""
        table = self._table(spec) if spec.data.file else None
        wants_law = "population" in (spec.data.samples, spec.data.holdout) and not table
        network = spec.network.horizon, spec.network.integrator, spec.compute.kernels
        key = canonical([spec.problem.plain(), network, spec.compute.dtype, wants_law])
        if key not in self._models:
            with self.timed("build"):
                self._models[key] = build(spec)
        model = self._models[key]
        shape = replace(table, groups=model.shape.groups) if table else model.shape
        built = replace(model, spec=spec, shape=shape)
        built.network = model.network
        return built

    def _table(self, spec: Spec) -> Shape:
        key = canonical(spec.data.plain() | {"samples": spec.data.train_size == "population"})
        if key not in self._tables:
            with self.timed("table"):
                self._tables[key] = table_shape(spec)
        return self._tables[key]

    def shape(self, spec: Spec) -> Shape:
        return self.built(spec).shape

    def trainer(self, spec: Spec, changes: Mapping[str, Any] | None = None) -> Trainer:
        return Trainer(self.built(spec.changed(changes) if changes else spec))


@contextmanager
def one_thread() -> Iterator[None]:
    """As in a job of the workflow."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
