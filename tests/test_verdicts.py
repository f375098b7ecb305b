"""Verdicts on settings that nobody tuned: hypotheses, reasons, controls and independence."""

import json
import math
import runpy

import numpy as np
import pytest
import xarray as xr
from test_theory import BOUNDED, LINEAR, PROVED, claims

from mfnode.errors import Refusals
from mfnode.measures import verdicts
from mfnode.measures.estimates import Estimate
from mfnode.pipeline.config import Config, planned
from mfnode.spec import Spec
from mfnode.spec.merging import merge
from mfnode.spec.shape import Shape
from mfnode.spec.yaml_io import read_yaml
from mfnode.studies import kinds
from mfnode.studies.base import optimum_of
from mfnode.studies.findings import Findings
from mfnode.theory import hypotheses
from mfnode.theory.hypotheses import Constants

SHAPE = Shape(state=1, targets=1, groups={"a": 2}, population=12)


def constants(base=PROVED, **known):
    values = {"assumptions": "proved", "kappa": 64, "prior_lipschitz": 64, "sampled": 0.9, "proved": 2.891}
    return Constants(Spec.parse(base), **values | known)


def status(theorem, changes=None, **known):
    run = Spec.parse(merge(PROVED, changes or {}))
    return hypotheses.worst(theorem.check(constants(**known), [Spec.parse(PROVED), run]).values())


@pytest.mark.parametrize(
    ("theorem", "changes", "expected"),
    [
        (hypotheses.THEOREM_9, {}, "proved"),
        (hypotheses.THEOREM_8, {"training.step": 0.005}, "not refuted"),
        (hypotheses.THEOREM_8, {"training.step": 0.02}, "violated"),
        (hypotheses.THEOREM_7, {"training.step": 0.02}, "proved"),
        (hypotheses.THEOREM_7, {"training.sigma": 0.41}, "proved"),
        (hypotheses.THEOREM_6, {"training.sigma": 0.41}, "not refuted"),
        (hypotheses.THEOREM_3, {"training.sigma": 0}, "proved"),
        (hypotheses.LEMMA_21, {"training.sigma": 0}, "violated"),
        (hypotheses.THEOREM_7, {"training.scheme": "underdamped"}, "violated"),
        (hypotheses.THEOREM_8, {"training.minibatch": 4}, "violated"),
        (hypotheses.THEOREM_6, {"training.sigma_start": 0.5}, "violated"),
        (hypotheses.PROPOSITION_37, {"training.noise": "per_layer"}, "violated"),
        (hypotheses.PROPOSITION_37, {"init.layers": "independent"}, "violated"),
        (hypotheses.THEOREM_7, {"problem.frequency": 1}, "unknown"),
    ],
)
def test_each_theorem_has_its_own_hypotheses_in_its_worst_run(theorem, changes, expected):
    assert status(theorem, changes) == expected


def test_a_prior_of_unknown_convexity_violates_nothing():
    assert constants(kappa=math.nan).rate_condition == "unknown"
    assert constants(proved=math.nan).rate_condition == "not refuted"


@pytest.mark.parametrize(
    ("theorem", "step", "verdict"),
    [
        (hypotheses.THEOREM_8, 0.004, "contradicted"),
        (hypotheses.THEOREM_8, 0.02, "fails here"),
        (None, 0.004, "fails here"),
    ],
)
def test_a_miss_contradicts_only_a_theorem_whose_hypotheses_are_proved(theorem, step, verdict):
    found = Findings(constants(merge(PROVED, {"training.step": step})), SHAPE, theorem)
    found.identity("value", "a cost", Estimate(2, 0.01, 16), 1)
    assert found.rows[0]["verdict"] == verdict


@pytest.mark.parametrize(
    ("errors", "verdict"),
    [
        ([1, 1 / 2, 1 / 4, 1 / 8], "confirmed"),
        ([1, 0.9, 0.8, 0.7], "contradicted"),
        ([1, 0.95, 0.7, 0.36], "inconclusive"),  # it is only now reaching its rate
        ([1, 0.9], "inconclusive"),
    ],
)
def test_a_slope_is_a_miss_only_once_it_has_settled(errors, verdict):
    found = Findings(constants(), SHAPE, hypotheses.THEOREM_7)
    noisy = errors * np.random.default_rng(0).normal(1, 0.01, (16, len(errors)))
    sizes = {"n": 2 ** np.arange(len(errors))}
    found.keep("error", xr.DataArray(noisy, sizes, ("replicate", "n")), "error", n="size")
    found.slope("error", "n", -1, 0.1)
    assert found.rows[0]["verdict"] == verdict


def test_studies_share_no_runs_but_do_share_the_optimum(root):
    with Refusals() as refusals:
        planned(Config.parse(read_yaml(root / "config/large.yaml")), [root], refusals)
        items = planned(Config.parse(read_yaml(root / "config/config.yaml")), [root], refusals)
    specs = [item.study.prepared(item.spec) for item in items]
    assert len({spec.seed for spec in specs}) == len(specs)
    one, other = (kinds()["gibbs"](name=name).prepared(Spec.parse(BOUNDED)) for name in "ab")
    assert optimum_of(one, SHAPE) == optimum_of(other.changed({"training.drift_scale": -1}), SHAPE)
    assert all(item.study.breaks and item.study.because for item in items if item.study.role == "control")


SMALL = {
    "particles": [4, 8, 16],
    "reference": 512,
    "samples": [4, 16, 64],
    "data_sets": 16,
    "constant_runs": 0,
}


@pytest.mark.parametrize(
    ("changes", "study", "array", "key"),
    [
        (
            {"training.time": 0.1},
            {"kind": "chaos_particles", "levels": None, "long_level": 8},
            "error_over_factor",
            "training.time",
        ),
        ({"training.time": 0.04}, {"kind": "moments"}, "late_moment", "training.time"),
        ({"training.sigma": 0}, {"kind": "moments"}, "", "training.sigma"),
        ({"training.time": 0.04}, {"kind": "generalisation", **SMALL}, "error_time", "training.time"),
        ({"training.time": 0.02}, {"kind": "contraction"}, "w2t", "training.time"),
        ({"training": {"time": 2.8, "step": 0.28}}, {"kind": "contraction"}, "w2t", "training.step"),
        (
            {"training": {"sigma": 0, "time": 0.001, "step": 0.001}},
            {"kind": "step_size"},
            "error",
            "compute.dtype",
        ),
        ({"training": {"sigma": 0, "time": 2, "step": 1}}, {"kind": "descent"}, "descent", "training.step"),
        ({}, {"kind": "depth", "levels": [4, 8, 16], "reference": 32}, "on_grid", "reference"),
        (
            {"replicates": 4},
            {"kind": "chaos_particles", "levels": [8, 16], "reference": 32, "long_level": 0},
            "error",
            "replicates",
        ),
    ],
)
def test_a_test_that_cannot_see_its_claim_gives_a_reason_that_works(run_study, changes, study, array, key):
    base = merge(BOUNDED, changes)
    before = claims(run_study(base, **study))
    assert not before["verdict"].isin(verdicts.MISSES).any()
    row = before[before["array"] == array].iloc[0]
    assert row["verdict"] in ("inconclusive", "not applicable")
    assert f"{key} to" in row["reason"]
    mended = kinds()[study["kind"]](name=study["kind"], **study).changed(json.loads(row["remedy"]))
    after = claims(run_study(base, **mended.plain()))
    assert after.loc[row.name, "verdict"] in verdicts.SUPPORT


def test_a_long_run_gives_the_rate_that_it_had_before_rounding(run_study):
    (row,) = claims(
        run_study(merge(BOUNDED, {"replicates": 4, "training.time": 20}), kind="contraction")
    ).itertuples()
    assert (row.verdict, row.estimate) == ("sharper", pytest.approx(15.4, abs=0.5))


def test_noise_that_is_not_the_papers_cannot_contradict_it(run_study):
    found = run_study(
        merge(PROVED, {"training.noise": "per_layer"}), kind="depth", levels=[2, 4, 8], reference=32
    )
    assert (found["verdict"][0], found["hypotheses"][0]) == ("fails here", "violated")


def test_theorem_11_counts_the_held_out_set_and_fixes_epsilon_beforehand(run_study):
    base = merge(LINEAR, {"replicates": 512, "data.holdout": 64, "network": {"particles": 4, "layers": 2}})
    study = {"kind": "conditional", "levels": [8, 64, 512]}
    trained = run_study(base, **study)
    assert list(claims(trained)["verdict"]) == ["confirmed"] * 2
    assert np.polyfit(np.log(trained["samples"]), np.log(trained["gap"].mean("replicate")), 1)[0] > -0.7
    untrained = run_study(merge(base, {"training": {"time": 1e-4, "step": 1e-4}}), **study)
    assert list(claims(untrained)["verdict"]) == ["inconclusive", "not applicable"]
    assert untrained["epsilon"] == trained["epsilon"]


@pytest.mark.parametrize(
    ("changes", "study"),
    [
        ({"training": {"sigma": 0, "time": 2}}, {"kind": "descent"}),
        (
            {"training.time": 1.2},
            {"kind": "chaos_samples", "levels": None, "long_level": 0, "constant_size": 128},
        ),
        ({"training.time": 1.2}, {"kind": "generalisation", "sweeps": False, "constant_runs": 256}),
    ],
)
def test_a_row_that_tests_learning_loses_its_support_with_a_wrong_drift(run_study, changes, study):
    base = merge(merge(BOUNDED, {"network.layers": 1, "training.step": 0.04}), changes)
    found = [
        claims(run_study(merge(base, {"training.drift_scale": scale}), **study)) for scale in (1, 0.5, 0, -1)
    ]
    assert {row["tests"].item() for row in found} == {"learning"}
    assert [row["verdict"].item() for row in found] == ["confirmed", *["fails here"] * 3]


@pytest.mark.parametrize("setting", [52, 103])
def test_neither_a_transient_without_noise_nor_a_coarse_grid_is_a_miss(root, setting):
    table = runpy.run_path(str(root / "benchmarks/verdicts.py"))["survey"]([setting], seed=2)
    assert "inconclusive" in set(table["verdict"])
    assert not table["verdict"].isin(verdicts.MISSES).any()


def test_random_settings_contradict_nothing_and_decide_most_rows(root):
    benchmark = runpy.run_path(str(root / "benchmarks/verdicts.py"))
    table = benchmark["survey"](range(16), seed=2)
    found = benchmark["summary"](table)
    assert found["proved"] > found["contradicted"] == 0
    assert found["decided"] >= 0.5
    assert table[~table["verdict"].isin(benchmark["DECIDED"])]["reason"].all()
