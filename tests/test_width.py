"""The output's error over depth and width, against a closed form and against Chizat's published law."""

import numpy as np
import pytest
import xarray as xr

import mfnode
from mfnode.studies.chizat import SETTING


def test_an_untrained_linear_network_has_the_errors_of_a_mean_of_draws(run_study):
    """With phi = a, X_T - xi is the mean of N2 draws from a shared start, and of n N2 from independent ones."""
    base = {
        "replicates": 32,
        "problem": {"kind": "linear_quadratic", "A": [[0, 0], [0, 0]], "B": [[1, 0], [0, 1]]},
        "data": {"samples": 2},
        "prior": {"kappa": 2},
        "training": {"sigma": 0, "time": 0.1, "step": 0.1, "drift_scale": 0},
    }
    found = run_study(base, kind="width", layers=[2, 8], particles=[2, 8], networks=16)
    draws = {"shared": found["particles"], "independent": found["layers"] * found["particles"]}
    for start, count in draws.items():
        variance = found[f"variance_{start}"].mean("replicate") * 2 * count
        np.testing.assert_allclose(variance, 1, atol=4 * np.sqrt(2 / (32 * 2 * 15)))
        error = found[f"error_{start}"].mean("replicate") / (1 / count + 1 / (32 * 32)) * 2
        np.testing.assert_allclose(error, 1, atol=4 * np.sqrt(2 / (32 * 2 * 16)))
    np.testing.assert_allclose(found["estimate"], [-1, 0, -1, -1], atol=0.15)
    assert found["verdict"].values.tolist() == ["confirmed", "not applicable", "confirmed", "confirmed"]


def test_layers_that_are_cells_of_the_data_stay_as_they_are(run_study):
    base = {
        "problem": {"kind": "interpolation"},
        "data": {"samples": 4},
        "network": {"layers": 3},
        "training": {"time": 0.1},
    }
    found = run_study(base, kind="width", particles=[2, 8], networks=32)
    assert found["layers"].values.tolist() == [3]
    assert "cells" in found["reason"].values[0]
    np.testing.assert_allclose(found["estimate"][1:], -1, atol=0.3)


def test_networks_that_diverge_give_no_verdict(run_study):
    base = {"problem": {"kind": "linear_quadratic"}, "training": {"sigma": 0, "time": 2, "drift_scale": -20}}
    found = run_study(base, kind="width", layers=[2, 4], particles=[2, 4])
    for row in (0, 2, 3):
        assert found["verdict"].values[row] == "inconclusive"
        assert "diverged" in found["reason"].values[row]


@pytest.mark.parametrize("drift_scale", [1, 0])
def test_chizats_law_is_met_and_only_by_training(run_study, drift_scale):
    base = SETTING | {"replicates": 32 if drift_scale else 16, "network": {"layers": 2}}
    keys = {"layers": [12, 24], "particles": [1, 4], "set": {"training.drift_scale": drift_scale}}
    found = run_study(base, kind="chizat", **keys)
    gap, independent, shared = found["estimate"].values
    recomputed = [float(eval(recipe, {"ds": found, "np": np, "xr": xr})) for recipe in found["recipe"].values]
    np.testing.assert_allclose(recomputed, found["estimate"])
    if drift_scale:
        assert gap < 0.25
        assert independent < 0.8 < 0.9 < shared
    else:
        assert found["verdict"].values[0] == "contradicted"


def test_his_law_is_not_held_against_another_setting(run_study):
    with pytest.raises(mfnode.UserError, match=r"set prior\.kappa to 0\.1\."):
        run_study(SETTING | {"prior": {"kappa": 1}}, kind="chizat")
