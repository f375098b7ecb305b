"""Stored files and configs of version 0.2.0, which wrote everything in `fixtures/format2`."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
import yaml

import mfnode
from mfnode.pipeline.plan import Plan
from mfnode.store.datasets import load_result

FIXTURES = Path(__file__).parent / "fixtures/format2"


@pytest.mark.parametrize("name", sorted(str(path.relative_to(FIXTURES)) for path in FIXTURES.rglob("*.nc")))
def test_stored_file_loads_with_all_variables_and_attributes(name):
    actual = load_result(FIXTURES / name)
    assert actual.attrs["format_version"] == 2
    xr.testing.assert_identical(actual, xr.load_dataset(FIXTURES / name))


@pytest.mark.parametrize("name", ["run", "blocks", "interpolation"])
def test_stored_spec_reproduces_stored_run(name):
    expected = load_result(FIXTURES / f"{name}.nc")
    xr.testing.assert_allclose(
        mfnode.train(json.loads(expected.attrs["spec"]))[list(expected)], expected, atol=1e-5
    )


def test_stored_run_continues_as_in_the_release():
    expected = load_result(FIXTURES / "continued.nc")
    spec = json.loads(expected.attrs["spec"]) | {"init": {"from": FIXTURES / "run.nc"}}
    xr.testing.assert_allclose(mfnode.train(spec)[list(expected)], expected, atol=1e-5)
    np.testing.assert_allclose(
        mfnode.distance(FIXTURES / "run.nc", FIXTURES / "continued.nc")["w2t"],
        load_result(FIXTURES / "distance.nc")["w2t"],
        rtol=1e-6,
    )


def test_stored_custom_run_is_reproduced_and_loads_as_a_flow():
    expected = load_result(FIXTURES / "custom.nc")
    spec = json.loads(expected.attrs["spec"])
    spec["problem"]["factory"] = f"{FIXTURES}/my_problem.py:build"
    actual, states = mfnode.train(spec), torch.linspace(-1, 1, 5)[:, None]
    xr.testing.assert_allclose(actual[list(expected)], expected, atol=1e-5)
    torch.testing.assert_close(mfnode.flow(expected, spec)(states), mfnode.flow(actual, spec)(states))


def test_stored_state_dict_restores_a_flow():
    restored, states = mfnode.flow(FIXTURES / "run.nc", s=0), torch.linspace(-1, 1, 5)[:, None]
    restored.load_state_dict(torch.load(FIXTURES / "flow_state_dict.pt", weights_only=True))
    torch.testing.assert_close(restored(states), mfnode.flow(FIXTURES / "run.nc")(states))


@pytest.mark.parametrize(
    ("name", "table"), [("regressor", "penguins"), ("classifier", "penguins"), ("series", "series")]
)
def test_stored_model_predicts_as_in_the_release(name, table):
    expected = pd.read_csv(FIXTURES / f"{name}_predictions.csv")
    actual = mfnode.predict(FIXTURES / f"{name}.nc", FIXTURES.parent / f"{table}_v1.csv")
    actual = pd.read_csv(io.StringIO(actual.to_csv(index=False)))  # the input columns are returned as text
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["generalisation", "gibbs", "prediction"])
def test_stored_study_is_drawn(name):
    assert any(axes.has_data() for axes in mfnode.figure(FIXTURES / f"studies/{name}.nc").axes)


@pytest.mark.parametrize("name", ["config", "large", "smoke", "starter"])
def test_released_config_is_planned(root, tmp_path, name):
    config = yaml.safe_load((FIXTURES / f"{name}.yaml").read_text())
    assert len(Plan(config, [root], tmp_path).studies) == len(config["studies"])
