"""A study in miniature, in memory and on the pilot's own random numbers.

It shows the variance of each statistic, and whether the study's own checks find that it can see its claim.
Which way a verdict went is never used.
"""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr

from mfnode.dynamics.measure import Data
from mfnode.errors import Diverged
from mfnode.measures import estimates, verdicts
from mfnode.pilot.bench import Bench, own
from mfnode.pilot.draft import Draft
from mfnode.pilot.entries import FOR_NOISE, Entry
from mfnode.provenance import canonical
from mfnode.spec import Spec
from mfnode.store.runs import depths
from mfnode.studies.base import Need
from mfnode.studies.findings import Findings
from mfnode.training.sample import in_memory

_FEWEST, _MOST = 8, 64  # replicates of a rehearsal
_TRUST = 8  # the replicates that a recipe's own guess of the noise is worth
_MOST_NOISE = 8  # times that guess, so that a row at the edge of its margin cannot take the whole budget
_COUNTS = ("replicates", "data_sets")
_OF_A_REGIME = ("training.sigma", "prior.kappa", "problem.nodes")  # a remedy may not change these
_TRIES = 3


def rehearsed(draft: Draft, entry: Entry, seconds: float) -> Entry:
    """The entry with its measured noise and with the changes that its checks ask for, as far as `seconds` allow.

    It raises `Diverged` if no step that it may try will do.
    """
    bench, deadline = draft.bench, draft.bench.spent + seconds
    for tries_left in reversed(range(_TRIES)):
        count = _affordable(draft, entry, deadline - bench.spent)
        if not count:
            break
        bench.show(f"Rehearsing {entry.name}")
        try:
            found = _findings(draft, entry, count)
            entry, doubt = _with_noise(entry, found, count), _doubt(found)
        except Diverged:
            step = draft.planned(draft.plain(entry)).spec.training.step
            if not tries_left or draft.request.fixes("training.step"):
                raise Diverged(f"its rehearsal diverged with a step of {step:g}.") from None
            doubt = f"A step of {step:g} diverges.", {"training.step": step / 2}
        if doubt is None:
            return replace(entry, trouble="")
        reason, changes = doubt
        if not changes or draft.request.free(changes) != changes or changes.keys() & _OF_A_REGIME:
            return replace(entry, trouble=reason)
        entry = replace(entry.changed(changes), why=f"{entry.why} A rehearsal said: {reason}")
    return entry


def _small(draft: Draft, entry: Entry, count: int) -> dict[str, Any]:
    return entry.changed(dict.fromkeys(entry.noise, count)).plain()


def _affordable(draft: Draft, entry: Entry, seconds: float) -> int:
    """How many replicates a rehearsal can have, or 0 if it cannot be held."""
    item = draft.planned(_small(draft, entry, _FEWEST))
    needs = item.study.needs(item.spec, draft.bench.shape(item.spec)).values()
    if not entry.noise or any(need.inputs for need in needs):
        return 0
    fewest = sum(draft.of_need(need) for need in needs if need.kind != "optimum")
    count = int(min(_MOST, max(entry.counts.values()), _FEWEST * seconds / fewest))
    return count if count >= _FEWEST else 0


class _Files(Mapping[str, xr.Dataset]):
    """A study's files, each made when it is first read. An optimum takes too long, so the study does without."""

    def __init__(self, bench: Bench, needs: Mapping[str, Need]) -> None:
        self._bench, self._needs, self._made = bench, needs, cache(self._make)

    def _make(self, name: str) -> xr.Dataset:
        kind, spec, _ = self._needs[name]
        if kind == "optimum":
            return xr.Dataset(attrs={"refusal": "A rehearsal has no optimum"})
        if kind == "run":
            return _run(self._bench, spec)
        return import_module(f"mfnode.pipeline.references.{kind}").make(spec, {})

    def __getitem__(self, name: str) -> xr.Dataset:
        return self._made(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._needs)

    def __len__(self) -> int:
        return len(self._needs)


def _run(bench: Bench, spec: Spec) -> xr.Dataset:
    """What the studies read of a run file."""
    trainer, network = bench.trainer(spec), spec.network
    sides: dict[str, Data | None] = {"cost_train": None}
    if trainer.built.shape.holdout(spec):
        sides["cost_holdout"] = trainer.placed(in_memory(trainer.built, trainer.replicates, "holdout"))
    times, clouds, costs = [], [], []
    for stop in spec.training.checkpoints(trainer.steps).tolist():
        trainer.step(stop - trainer.taken)
        times.append(trainer.s)
        clouds.append(trainer.theta.cpu().numpy().copy())
        costs.append(
            [trainer.costs(data).cpu().numpy().reshape(-1, network.blocks) for data in sides.values()]
        )
    arrays = {
        name: (("s", "replicate", "block"), each)
        for name, each in zip(sides, np.swapaxes(costs, 0, 1), strict=True)
    }
    run = xr.Dataset(
        {"theta": (("s", "replicate", "t", "particle", "param"), np.array(clouds)), **arrays},
        {
            "replicate": trainer.replicates,
            "s": times,
            "t": depths(spec)[:-1],
            "param": trainer.built.model.labels,
        },
        {"spec": canonical(spec.resolved())},
    ).transpose("replicate", ...)
    return run if network.blocks > 1 else run.squeeze("block")


def _findings(draft: Draft, entry: Entry, count: int) -> Findings:
    item = draft.planned(_small(draft, entry, count))
    spec, shape = own(item.spec), draft.bench.shape(item.spec)
    needs = item.study.needs(spec, shape)
    constants = replace(draft.regimes.found[entry.regime].constants, spec=spec)
    trained = {name: need.spec for name, need in needs.items() if need.kind == "run"}
    found = Findings(constants, shape, item.study.theorem, trained)
    item.study.analyse(spec, _Files(draft.bench, needs), found)
    return found


def _claims(found: Findings) -> list[dict[str, Any]]:
    return [row for row in found.rows if row["role"] == "claim" and row["verdict"] != verdicts.NOT_APPLICABLE]


def _doubt(found: Findings) -> tuple[str, dict[str, Any]] | None:
    """The first reason for an undecided row that more replicates would not remove, and its remedy."""
    for row in _claims(found):
        remedy = json.loads(row["remedy"])
        if row["verdict"] == verdicts.INCONCLUSIVE and not remedy.keys() & _COUNTS:
            return row["reason"], remedy
    return None


def _with_noise(entry: Entry, found: Findings, count: int) -> Entry:
    measured = dict.fromkeys(entry.noise, 0.0)
    for row in _claims(found):
        is_by_data_set = row["array"] and "data_set" in found.arrays[row["array"]].dims
        key = "data_sets" if is_by_data_set else "replicates"
        error = (row["high"] - row["low"]) / 2 / estimates.student(count)
        if 0 < error < math.inf:
            measured[key] = max(measured[key], count * (error / _room(row, error)) ** 2)
    measured = {key: min(each, _MOST_NOISE * max(1, entry.noise[key])) for key, each in measured.items()}
    noise = {
        key: (count * each + _TRUST * entry.noise[key]) / (count + _TRUST) for key, each in measured.items()
    }
    return replace(entry, noise=noise, evidence=f"the variance in a rehearsal with {count}")


def _room(row: Mapping[str, Any], error: float) -> float:
    """How far the statistic seems to lie from where its verdict changes, on either side."""
    if row["relation"] == "=":
        return FOR_NOISE * abs(row["expected"])
    margin = row["tolerance"] if math.isfinite(row["tolerance"]) else 0.0
    lead = (row["estimate"] - row["expected"]) * (1 if row["relation"] == ">=" else -1)
    sure_lead = math.copysign(max(0, abs(lead) - 2 * error), lead)
    return max(abs(margin + sure_lead), margin / 2 or error)
