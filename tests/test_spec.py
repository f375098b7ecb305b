import gc
import json
import math
import subprocess
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mfnode
from mfnode.errors import Refusals
from mfnode.pipeline.config import Config, planned, style_of
from mfnode.pipeline.plan import Plan
from mfnode.spec import Spec, load_spec
from mfnode.spec.held import held
from mfnode.spec.merging import merge
from mfnode.studies import kinds
from mfnode.studies.chizat import SETTING
from mfnode.studies.overrides import OVERRIDDEN_KEYS
from mfnode.training.shapes import shape_of


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"network": {"particels": 8}}, r"network\.particels: unknown key\. Did you mean 'particles'"),
        ({"network": {"particles": -8}}, r"network\.particles: should be greater than or equal to 1"),
        ({"network": {"layers": True}}, r"network\.layers: cannot be true"),
        ({"data": {"samples": -1}}, r"data\.samples: "),
        ({"problem": {"kind": "regresion"}}, r"problem\.kind: .*'regression'"),
        ({"problem": {"dims": 2}}, r"problem\.dims: unknown key"),
        ({"training": {"time": 1, "step": 0.3}}, r"training\.step: 0\.3 does not divide .* Try 0\.333"),
        ({"training": {"sigma": 1, "step": 1}}, r"training\.step: 1 is unstable on the prior"),
        ({"training": {"noise_step": 0.03}}, r"training\.noise_step"),
        ({"training": {"checkpoint_at": [0.07]}}, r"training\.checkpoint_at"),
        ({"prior": {"mean": [0, 1]}}, r"prior\.mean: has 2 entries"),
        ({"data": {"file": "none.csv", "target": "y"}}, r"data\.file: there is no file"),
        ({"data": {"file": "data/penguins.csv", "target": "body_mas"}}, r"no column 'body_mas'.*body_mass_g"),
        ({"data": {"file": "none/data/co2.csv", "target": "co2"}}, r"no file.*shipped with mfnode, give /"),
        (
            {"problem": {"kind": "bounded", "frequency": 400}, "network.horizon": 4},
            r"problem\.frequency: 400",
        ),
        ({"problem": {"kind": "bounded", "nodes": 2**16}}, r"problem\.nodes: .* at most 2,048"),
        ({"problem": {"dim": 1, "nodes": 2**16}}, r"problem\.nodes: .* at most 2,048"),
        ({"network.horizon": 1e300}, r"network\.horizon: should be less than or equal to 1e\+30"),
        ({"training.sigma": 1e-200}, r"training\.sigma: 1e-200 is too small"),
        ({"prior.mean": {"a1": True}}, r"prior\.mean: cannot be"),
        ({"seed": 10**5000}, "too large"),
        ({"network": {"particles": 2**24, "layers": 4096}}, r"GB of memory.*network\.particles"),
        ({"replicates": 10**5, "training": {"time": 4000, "checkpoint_every": 1}}, r"GB of disk"),
    ],
)
def test_a_bad_spec_names_its_key_and_writes_nothing(tmp_path, spec, message):
    with pytest.raises(mfnode.UserError, match=message):
        mfnode.train(spec, tmp_path / "run.nc")
    assert not list(tmp_path.glob("*.nc"))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"studys": [], "studies": [{"kind": "depth"}]}, "studys: unknown key"),
        ({"studies": [{"kind": "dept"}]}, r"studies\.0\.kind: .*'depth'"),
        ({"studies": [{"kind": "depth", "level": [2]}]}, r"studies\.0\.level: unknown key"),
        ({"studies": [{"kind": "depth", "set": {"training.stp": 1}}]}, r"study 'depth': training\.stp"),
        ({"studies": [{"kind": "depth"}, {"kind": "depth"}]}, "another name"),
        ({"studies": [{"kind": "depth", "regime": "x"}]}, r"studies\.0\.regime"),
        ({"studies": [{"kind": "chaos_particles", "levels": [7, 8]}]}, "divisor"),
        ({"studies": [{"kind": "width", "layers": list(range(1, 3000))}]}, "at most 32"),
        ({"studies": [{"kind": "contraction", "deviations": 1e300}]}, r"studies\.0\.deviations"),
        ({"studies": [{"kind": "gibbs", "set": {"training.sigma": 0}}]}, "sigma above 0"),
        (
            {"studies": [{"kind": "dimension", "set": {"problem.kind": "bounded"}}]},
            r"no problem\.dim to vary",
        ),
    ],
)
def test_a_bad_config_stops_before_any_job(tmp_path, monkeypatch, config, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(mfnode.UserError, match=message):
        Plan(config)


def test_yaml_as_people_type_it(tmp_path):
    (path := tmp_path / "spec.yaml").write_text("training: {step: 1e-2}\n")
    assert load_spec(path).training.step == 0.01
    path.write_text("seed: 1\nseed: 2\n")
    with pytest.raises(mfnode.UserError, match="given twice"):
        load_spec(path)


@given(st.integers(1, 200), st.integers(1, 40), st.floats(0, 3))
def test_steps_never_grow_and_end_at_the_training_time(steps, ticks, decay):
    training = {"time": steps * 0.05, "noise_step": 0.05 / ticks, "step_decay": decay}
    edges = Spec.parse({"training": training}).training.edges()
    assert (edges[0], edges[-1]) == (0, steps * ticks)
    assert np.diff(edges).min() >= 1
    assert (np.diff(edges, 2) <= 0).all()


@pytest.mark.parametrize("name", ["config", "large", "starter"])
def test_shipped_configs_are_planned_without_torch(tmp_path, root, name):
    code = (
        "import sys, pathlib; from mfnode.pipeline import config_sources, plan, rules;"
        "path = pathlib.Path(sys.argv[1]);"
        "found = config_sources.resolve_config([path], [], path.cwd());"
        "assert plan.Plan(found.values, found.directories).jobs;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, root / f"config/{name}.yaml"], cwd=tmp_path, check=True)


CUSTOM = {"kind": "custom", "factory": "p.py:build"}
TINY = {
    "replicates": 1,
    "network": {"layers": 1, "particles": 2},
    "training.time": 0.05,
    "compute.kernels": "torch",
}


@pytest.mark.parametrize("key", ["kind", "problem.kind", "options.kind", "from.kind"])
def test_an_argument_named_kind_keeps_its_siblings(key):
    sibling = key.replace("kind", "d")
    base = merge({"problem": CUSTOM}, {f"problem.arguments.{key}": "a", f"problem.arguments.{sibling}": 8})
    changed = merge(base, {f"problem.arguments.{key}": "b"})
    assert json.dumps(changed) == json.dumps(base).replace('"a"', '"b"')


@given(st.permutations([("problem.kind", "chizat"), ("problem.dim", 3), ("seed", 1)]))
def test_another_kind_drops_only_the_old_problems_keys_in_any_order(changes):
    merged = merge({"problem": {"bias": False}}, dict(changes))
    assert merged == {"problem": {"kind": "chizat", "dim": 3}, "seed": 1}


def test_arguments_are_stored_unchanged_or_rejected():
    arguments = {"clip": math.inf, "rates": {"fc1.weight": 0.1}, "flag": "false"}
    spec = Spec.parse(merge({}, {"problem": CUSTOM, "problem.arguments": arguments})).changed({"seed": 1})
    assert spec.problem.arguments == arguments
    for value in ({0: 1.5}, np.zeros(2), {1, 2}, math.sin):
        with pytest.raises(mfnode.UserError, match=r"problem\.arguments\.weights"):
            spec.changed({"problem.arguments.weights": value})


def test_paths_expand_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("prior.py", "start.npy", "my.mplstyle"):
        (tmp_path / name).touch()
    (tmp_path / "spec.yaml").write_text("prior.factory: ~/prior.py:build\ninit: {from: start.npy}")
    assert load_spec("~/spec.yaml").files == [str(tmp_path / "start.npy"), str(tmp_path / "prior.py")]
    assert style_of(Config(style="~/my.mplstyle"), []) == str(tmp_path / "my.mplstyle")


@pytest.mark.parametrize(
    "spec",
    [
        {"data": {"file": "data/penguins.csv", "target": "species"}},
        {"problem": {"kind": "custom", "factory": "examples/my_problem.py:build"}},
    ],
)
def test_a_shipped_file_never_replaces_a_missing_one(tmp_path, monkeypatch, spec):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(mfnode.UserError, match="there is no file"):
        load_spec(spec)


def test_a_start_is_freed_when_nothing_refers_to_it():
    run, array = mfnode.train(TINY), np.zeros(1)
    references = [weakref.ref(run), weakref.ref(array)]
    run = mfnode.train(TINY | {"init": {"from": run}})
    token = load_spec(TINY | {"init.from": array}).plain()["init"]["from"]
    assert held(token, "init.from") is array
    del array
    gc.collect()
    assert [reference() is None for reference in references] == [True, True]


def test_a_spec_keeps_its_start_and_a_problem_outlives_its_spec():
    spec = load_spec({"init.from": [1.0]}).changed({"seed": 1})
    problem = mfnode.Problem(params=1, phi=lambda t, x, a, zeta: a)
    token, reference = load_spec({"problem": problem}).plain()["problem"]["factory"], weakref.ref(problem)
    del problem
    for _ in range(300):
        load_spec({"init.from": np.zeros(1)})
    gc.collect()
    assert held(spec.init.source, "init.from") == [1.0]
    assert held(token, "problem") is reference()


@pytest.mark.parametrize(
    ("study", "key"),
    [
        ({"kind": "contraction", "set": {"training.friction": 2}}, "set.training.friction"),
        ({"kind": "chaos_particles", "set": {"network": {"particles": 8}}}, "set.network.particles"),
        ({"kind": "chaos_particles", "levels": None, "reference": 64}, "reference"),
        ({"kind": "depth", "breaks": "Nothing."}, "breaks"),
        ({"kind": "sweep", "key": "training.friction", "levels": [1, 2]}, "varying training.friction"),
        (
            {
                "kind": "sweep",
                "grid": {"training.scheme": ["euler_maruyama", "underdamped"], "training.friction": [2]},
            },
            None,
        ),
        ({"kind": "schemes", "set": {"training.friction": 2}}, None),
    ],
)
def test_a_study_key_with_no_effect_is_named(monkeypatch, study, key):
    messages = []
    monkeypatch.setattr(
        "mfnode.pipeline.config.log.warning", lambda text, *values: messages.append(text % values)
    )
    with Refusals() as errors:
        planned(Config.parse({"studies": [study]}), [], errors)
    assert [f": {key} has no effect" in message for message in messages] == ([True] if key else [])


def test_a_spec_key_with_no_effect_is_named(monkeypatch, root):
    keys = []
    monkeypatch.setattr("mfnode.spec.unused.log.warning", lambda _, key, reason: keys.append(key))
    table = {"file": str(root / "data/penguins.csv"), "target": "body_mass_g"}
    load_spec(load_spec({"data": table | {"folds": 2}}).resolved())
    load_spec({"data": table, "problem.dim": 5, "training.friction": 3})
    assert keys == ["training.friction", "problem.dim"]


OTHER_VALUES = merge(
    {},
    {
        "data": {"samples": 48, "holdout": 100},
        "init": {"shift": 0.5, "scale": 2, "layers": "independent"},
        "network": {"layers": 4, "particles": 32, "blocks": 2},
        "training": {"sigma_start": 1, "time": 4, "step": 0.025, "step_decay": 1, "noise_step": 0.05 / 32},
        "training.noise": "per_layer",
        "training.drift_scale": 0.5,
        "training.minibatch": 4,
        "training.checkpoint_every": 5,
        "training.checkpoint_at": [0.4],
        "training.traced": 2,
    },
)


@pytest.mark.parametrize("kind", OVERRIDDEN_KEYS)
def test_an_overridden_key_changes_none_of_a_studys_runs(kind):
    study = kinds()[kind].parse({"name": kind})
    spec = Spec.parse(merge({"problem": {"dim": 1}}, SETTING if kind == "chizat" else {}))
    expected = study.needs(spec, shape_of(spec))
    for key in OVERRIDDEN_KEYS[kind]:
        section, name = key.split(".")
        assert study.needs(spec.changed({key: OTHER_VALUES[section][name]}), shape_of(spec)) == expected, key
