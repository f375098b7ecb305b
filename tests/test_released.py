"""The files and configs of the last release. `fixtures/*_v1*` were written by it."""

import json

import numpy as np
import pytest
import xarray as xr
import yaml

import mfnode
from mfnode.pipeline.plan import Plan
from mfnode.store.datasets import load_result

STORED = ["run", "blocks", "regressor", "classifier", "series", "optimum", "study", "generalisation"]


@pytest.mark.parametrize("name", STORED)
def test_a_file_opens_whole(root, name):
    path = root / f"tests/fixtures/{name}_v1.nc"
    plain, ours = xr.load_dataset(path), load_result(path)
    assert ours.attrs["format_version"] == 1
    assert ours.attrs == plain.attrs
    for key, variable in plain.variables.items():
        assert ours["particle_block" if key == "block" else key].variable.identical(variable)


def test_a_run_with_blocks_is_trained_again_and_carried_on(root):
    stored = load_result(path := root / "tests/fixtures/blocks_v1.nc")
    spec = json.loads(stored.attrs["spec"])
    longer = mfnode.train(spec | {"training": spec["training"] | {"time": 0.8}})
    xr.testing.assert_allclose(
        longer.drop_vars(["velocity", "attribute_digest"]).sel(s=stored["s"]),
        stored.drop_vars("velocity"),
        atol=1e-5,
    )
    carried = mfnode.train(spec | {"init": {"from": str(path)}})
    np.testing.assert_allclose(carried["theta"][:, -1], longer["theta"][:, -1], atol=1e-5)


def test_an_optimum_and_the_studies_are_still_of_use(root):
    fixtures = root / "tests/fixtures"
    spec = json.loads(xr.load_dataset(fixtures / "optimum_v1.nc").attrs["spec"])
    apart = mfnode.distance(mfnode.train(spec | {"replicates": 2}), fixtures / "optimum_v1.nc")["w2t"]
    assert (apart.isel(s=-1) < apart.sel(s=0)).all()
    assert mfnode.figure(fixtures / "study_v1.nc").axes[0].lines
    assert mfnode.plan(fixtures / "generalisation_v1.nc", 1e-2)["error"].max() <= 1e-2


@pytest.mark.parametrize("name", ["config", "large", "smoke", "starter"])
def test_a_config_is_planned(root, tmp_path, name):
    config = yaml.safe_load((root / f"tests/fixtures/{name}_v1.yaml").read_text())
    assert len(Plan(config, [root], tmp_path).studies) == len(config["studies"])
