"""The disc and ring, their picture, and annealing on two wells."""

import re
import runpy

import matplotlib
import pytest
import torch

import mfnode
from mfnode.measures import estimates
from mfnode.spec import Spec


def test_the_disc_and_ring_are_learnt_on_their_defaults():
    run = mfnode.train({"problem": {"kind": "classification"}})
    assert run["cost_holdout"].isel(s=-1).max() < 0.2  # chance is log 2
    angle = torch.linspace(0, 2 * torch.pi, 64)
    circle = torch.stack([angle.cos(), angle.sin(), 0 * angle, 0 * angle], 1)
    for radius, label in ((0.5, 0), (1.5, 1)):
        assert (mfnode.flow(run)(radius * circle)[:, -2:].argmax(1) == label).all()


def test_their_defaults_give_way_to_any_key_and_do_not_reach_tables():
    own = Spec.parse({"problem": {"kind": "classification", "extra_states": 0}, "training": {"sigma": 0.3}})
    assert (own.problem.extra_states, own.training.sigma, own.network.horizon) == (0, 0.3, 8)
    table = Spec.parse({"problem": {"kind": "classification"}, "data": {"file": "a.csv", "target": "y"}})
    assert (table.problem.extra_states, table.training, table.network) == (0, Spec().training, Spec().network)


def test_a_run_of_format_1_keeps_its_four_states(root):
    path = root / "tests/fixtures/rings_v1.nc"
    assert mfnode.certify(path).sizes["replicate"] == 2
    spec = {"replicates": 2, "problem": {"kind": "classification"}, "init": {"from": path}}
    further = mfnode.Trainer(spec | {"network": {"layers": 2, "particles": 8, "horizon": 1}})
    assert torch.equal(further.theta[0], mfnode.flow(path).theta)


def test_the_picture(root, tmp_path, monkeypatch):
    code = (root / "examples/rings.py").read_text()
    assert len(code.splitlines()) <= 30
    assert code.partition('"""\n\n')[2] in (root / "docs/tutorial.md").read_text()
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    panels = runpy.run_path(str(root / "examples/rings.py"))["panels"]
    plane, augmented = (float(axes.get_title().split()[-1]) for axes in panels[:, 2])
    assert augmented < plane < 0.3
    assert (tmp_path / "rings.png").stat().st_size > 10_000


def test_annealing_finds_the_deeper_well_more_often_than_constant_noise(root):
    wells = runpy.run_path(str(root / "benchmarks/annealing.py"))
    constant, annealed = (
        wells["objective"](wells["SCHEDULES"][name], replicates=8, particles=256, time=30)
        for name in ("constant 0.2", "annealed from 1.2")
    )
    assert estimates.mean(constant - annealed).interval[0] > 0.05
    assert estimates.mean(annealed).interval[0] > wells["least"]()
    # Particles that start in the deeper well reach the minimum, which checks the estimate of J^sigma.
    settled = wells["objective"](
        {"sigma": 0.2}, replicates=8, particles=256, time=2, start={"shift": 1, "scale": 0}
    )
    assert settled.mean() == pytest.approx(wells["least"](), abs=0.003)


def test_the_page_on_flows(root):
    names = {}
    torch.manual_seed(0)
    for block in re.findall(r"```python\n(.*?)```", (root / "docs/flow.md").read_text(), re.DOTALL):
        exec(block, names)
    assert names["loss"] < 0.02  # a straight line leaves 0.43
