"""`mfnode init`: what the pilot measures, against closed forms, and the config that it writes."""

import math
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

import mfnode
from mfnode.cli import commands
from mfnode.errors import Refusals
from mfnode.measures import estimates
from mfnode.pilot import budget, regimes, search, sizing, text, timing
from mfnode.pilot.bench import Bench, own
from mfnode.pilot.entries import Entry, slope_noise
from mfnode.pilot.recipes import CLAIMS, Sizes
from mfnode.pilot.rehearsal import rehearsed
from mfnode.pilot.request import Request
from mfnode.pilot.survey import stiffness, survey
from mfnode.pilot.timing import Timing
from mfnode.pipeline.config import Config, planned
from mfnode.pipeline.local import run_studies
from mfnode.spec import Spec
from mfnode.spec.yaml_io import read_yaml
from mfnode.studies.overrides import find_unused_study_keys
from mfnode.theory.ensemble import Ensemble
from mfnode.theory.optimum import routes

pytestmark = pytest.mark.xdist_group("pilot")
SHIFT = """
from dataclasses import replace
import numpy as np
import mfnode

def build(d=1):
    def sample(rng, count):
        return rng.normal(size=(count, d)), np.full((count, d), 2.0)

    return mfnode.Problem(params=d, phi=lambda t, x, a, zeta: a + 0 * x, sample=sample)
"""
OTHERS = """
def kinked():
    return replace(build(), running_cost=lambda t, x, a, zeta: a.abs().sum())

def product():
    return replace(build(), params=8, phi=lambda t, x, a, zeta: a[:4].sum() * a[4:].sum() * x)

def saturating():
    return replace(build(4), phi=lambda t, x, a, zeta: a.tanh() + 0 * x)
"""
TIMING = Timing(np.array([1e-5, 0, 0, 0, 1e-9, 1e-9]), at_a_point=1e-8, imports=0, params=2, word=4)


def bench_for(folder, settings, minutes=5, problem=None, table=None, targets=()):
    """With no time limit, and a fixed cost of a step, so that nothing depends on this machine's speed."""
    request = Request.checked(folder, problem, table, targets, settings, minutes, cores=1)
    return request, Bench(request.spec, math.inf, tqdm(total=1, disable=True))


def drafted(request, bench):
    found = regimes.find(bench, request)
    bench.seconds |= {"build": 0.01, "constants": 0.5}
    return sizing.Sizing.at(Sizes(bench, request, 1), found, TIMING)


def written(sized):
    path = sized.draft.request.folder / "config.yaml"
    path.write_text(text.config(sized, sized.chosen()))
    return path


def specs(path):
    with Refusals() as refusals:
        return {
            item.study.name: item for item in planned(Config.parse(read_yaml(path)), [path.parent], refusals)
        }


def comments(path):
    return " ".join(
        line.strip(" #") for line in path.read_text().splitlines() if line.lstrip().startswith("#")
    )


@pytest.fixture(scope="module")
def bounded(tmp_path_factory):
    return drafted(*bench_for(tmp_path_factory.mktemp("bounded"), {"problem.kind": "bounded"}))


@pytest.fixture(scope="module")
def shift(tmp_path_factory):
    file = tmp_path_factory.mktemp("with a space") / "shift.py"
    file.write_text(SHIFT + OTHERS)
    return file


def test_a_survey_finds_the_rates_of_a_linear_problem(shift):
    """The mean of x' = E a under g = (x - zeta)^2 has stiffness 2 + pull, and the spread has the pull alone."""
    _, bench = bench_for(shift.parent, {}, problem=f"{shift}:build")
    found, pull = survey(bench, {"training.sigma": 0.5}), 0.5**2 * 4 / 2
    assert found.stable_step == pytest.approx(2 / (2 + pull), rel=0.02)
    assert found.prior_time == pytest.approx(1 / pull)
    assert found.relaxation == pytest.approx(1 / pull, rel=0.25)
    assert found.step <= found.stable_step / 3
    assert found.untrained - found.trained == pytest.approx(4 * (1 - (pull / (2 + pull)) ** 2), rel=0.2)


def test_a_kink_does_not_shorten_the_step(shift):
    _, bench = bench_for(shift.parent, {}, problem=f"{shift}:kinked")
    trainer = bench.trainer(bench.spec, {"training.sigma": 0.5, "replicates": 32, "network.particles": 64})
    assert stiffness(trainer) == pytest.approx(2 + 0.5**2 * 4 / 2, rel=0.02)


def test_nothing_is_learnt_without_the_data_s_drift(shift):
    _, bench = bench_for(shift.parent, {"training.drift_scale": 0}, problem=f"{shift}:build")
    assert survey(bench, {"training.sigma": 0.5}).fall == 0


def test_a_field_that_is_stiff_far_from_the_prior_starts_nearer(shift):
    sized = drafted(*bench_for(shift.parent, {}, problem=f"{shift}:product"))
    draft, (entry,) = sized.draft, sized.entries["contraction"]
    assert entry.keys["deviations"] < 2 and not rehearsed(draft, entry, math.inf).trouble
    sized.entries = {"contraction": [entry.changed({"deviations": 8})]}
    sized.rehearse()
    assert not sized.entries and "diverged" in sized.refused["contraction"]


@pytest.mark.parametrize("sigma", [0.5, 2])
def test_the_search_for_an_optimum_takes_about_the_steps_that_are_priced(shift, monkeypatch, sigma):
    _, bench = bench_for(shift.parent, {"problem.nodes": 16}, problem=f"{shift}:saturating")
    built = bench.built(bench.spec.changed({"training.sigma": sigma, "data.samples": "population"}))
    foreseen = search.windows(built.spec, built.shape, survey(bench, {"training.sigma": sigma}))
    taken, run = [], Ensemble.run

    def counted(ensemble, pace, steps, looks):
        taken.append(ensemble.theta.shape[2] * steps)
        return run(ensemble, pace, steps, looks)

    monkeypatch.setattr(Ensemble, "run", counted)
    routes.of_spec(built)
    slack = 2 * 2**1.5  # one doubling of the window, and one level
    assert 1 / slack < sum(taken) / sum(map(math.prod, foreseen)) < slack


def test_a_timing_counts_neither_compiling_nor_a_pause(monkeypatch):
    clock, pauses = [0.0], iter([5.0, 0, 0.3])

    def repeat(count):
        clock[0] += 0.02 * count + next(pauses, 0)

    monkeypatch.setattr(timing, "process_time", lambda: clock[0])
    assert timing.seconds_of(repeat) == pytest.approx(0.02)


def test_the_noise_of_a_slope_is_that_of_a_simulation():
    levels, rng = np.array([8, 32, 128]), np.random.default_rng(0)
    errors = np.stack([rng.chisquare(512 // n, 4000) / (512 // n) / n for n in levels], 1)
    variance = 4000 * estimates.log_gradient(np.log(levels), errors).error ** 2
    assert slope_noise(levels, 0.1, 512) == pytest.approx(variance / 0.1**2, rel=0.15)


def test_one_regime_learns_and_one_meets_the_proved_condition(bounded):
    learning, contractive = (bounded.draft.regimes.found[name] for name in ("learning", "contractive"))
    assert contractive.constants.rate_condition == "proved"
    assert learning.survey.fall >= regimes.ENOUGH_LEARNT > contractive.survey.fall


def test_each_claim_is_a_study_with_a_reason_or_is_left_out_with_one(bounded):
    path = written(bounded)
    assert {item.study.kind for item in specs(path).values()} == set(CLAIMS) - {"dimension"}
    assert "dimension is left out: the problem has no dimension to vary" in comments(path)
    lines = path.read_text().splitlines()
    assert all(lines[at - 1].startswith("  # ") for at, line in enumerate(lines) if line.startswith("  - "))


def test_the_studies_of_a_regime_share_one_optimum(bounded):
    entries = [bounded.entries[kind][0] for kind in ("gibbs", "cost_sampling", "generalisation")]
    shared = {key for entry in entries for key in bounded.draft.seconds(entry).shared}
    assert sum(key.startswith('["optimum"') for key in shared) == 1


def test_the_pilot_shares_no_seed_with_a_study(bounded):
    studies = [item.study.prepared(item.spec) for item in specs(written(bounded)).values()]
    pilots = {bounded.draft.bench.spec.seed, *(own(spec).seed for spec in studies)}
    assert not pilots & {0, *(spec.seed for spec in studies)}


def test_a_rehearsed_study_decides_its_claim(bounded, tmp_path):
    guess = bounded.entries["chaos_samples"][0]
    entry = rehearsed(bounded.draft, guess, math.inf)
    assert entry.evidence and entry.noise != guess.noise
    draft = bounded.draft
    (found,) = run_studies(
        {"base": draft.base, "regimes": draft.changes, "studies": [draft.plain(entry)]}, tmp_path
    ).values()
    claims = found["verdict"].values[found["role"].values == "claim"]
    assert list(claims) == ["confirmed", "confirmed"]


def test_a_rehearsal_follows_a_study_s_own_remedy(bounded):
    brief = bounded.entries["moments"][0]
    brief = brief.changed({"training.time": bounded.draft.regimes.found[brief.regime].step})
    entry = rehearsed(bounded.draft, brief, math.inf)
    assert entry.keys["training.time"] >= 8 * brief.keys["training.time"] and not entry.trouble


def test_a_small_budget_names_what_it_leaves_out_and_the_minutes_that_do(bounded):
    def with_minutes(minutes):
        request = Request(**vars(bounded.draft.request) | {"minutes": minutes})
        return sizing.Sizing.at(Sizes(bounded.draft.bench, request, 1), bounded.draft.regimes, TIMING)

    small = with_minutes(0.5)
    said, left_out = " ".join(text.summary(small, small.chosen())), set(small.entries) - set(small.chosen())
    assert left_out and all(kind in said for kind in left_out)
    assert all(f"{kind} is left out: it would take" in comments(written(small)) for kind in left_out)
    enough = with_minutes(int(re.search(r"--minutes (\d+) would do", said)[1]))
    assert set(enough.chosen()) == set(enough.entries)


@given(st.lists(st.floats(1, 100), min_size=1, max_size=6), st.floats(1, 400))
def test_a_budget_holds_as_many_claims_as_any_choice_could(prices, seconds):
    def time_of(entries):
        return sum(entry.keys["price"] * entry.sureness for entry in entries)

    claims = {
        str(index): budget.options([Entry(str(index), "any", "", {"price": price})], time_of)
        for index, price in enumerate(prices)
    }
    chosen = budget.choose(claims, time_of, seconds)
    plainest = [time_of(ways[0]) for ways in claims.values()]
    subsets = product((0, 1), repeat=len(prices))
    assert len(chosen) == max(1, *(sum(taken) for taken in subsets if np.dot(taken, plainest) <= seconds))
    assert len(chosen) == 1 or time_of([entry for way in chosen.values() for entry in way]) <= seconds


@pytest.mark.parametrize(
    "fixed",
    [
        {"training.sigma": 0.5, "replicates": 12},
        {"training.sigma": 0.5, "prior.kappa": 2, "training.time": 3},
        {"training.step": 0.01, "network.particles": 24},
        {"training.sigma": 0},
    ],
)
def test_what_the_user_fixes_is_kept(tmp_path, fixed):
    path = written(drafted(*bench_for(tmp_path, {"problem.kind": "bounded", **fixed}, minutes=60)))
    studies = specs(path)
    for item, (key, value) in product(studies.values(), fixed.items()):
        section, _, name = key.rpartition(".")
        assert getattr(getattr(item.spec, section) if section else item.spec, name) == value
    can_contract = "prior.kappa" not in fixed and fixed.get("training.sigma") != 0
    assert ("contraction_contractive" in studies) == can_contract
    assert ("contraction is left out: it needs a positive lambda" in comments(path)) != can_contract


def test_a_small_table_gets_levels_that_it_can_fill(tmp_path):
    x = np.random.default_rng(0).normal(size=60)
    (table := tmp_path / "rows.csv").write_text("x,y: #1\n" + "".join(f"{a},{np.sin(a)}\n" for a in x))
    path = written(drafted(*bench_for(tmp_path, {}, table=table, targets=["y: #1"])))
    studies = specs(path)
    assert read_yaml(path)["base"]["data"]["file"] == "rows.csv"
    assert not any(find_unused_study_keys(item.study, item.spec) for item in studies.values())
    assert studies["conditional_learning"].spec.data.targets == ("y: #1",)
    assert max(studies["conditional_learning"].study.levels) <= 30
    assert {item.study.kind for item in studies.values()} == set(CLAIMS) - {"dimension"}


def test_the_command_writes_a_config_for_another_folder(shift, monkeypatch):
    monkeypatch.chdir(shift.parent)
    monkeypatch.setattr(Timing, "step", lambda *_: 1e-4)
    monkeypatch.setattr(sizing.Sizing, "rehearse", lambda _: None)
    words = ["init", "project", "--problem", "shift.py:build", "--minutes", "4", "--set", "seed=7"]
    done = CliRunner().invoke(commands, words)
    assert done.exit_code == 0 and "Pilot: 100%" in done.output and "mfnode run --cores 2" in done.output
    monkeypatch.chdir(shift.parent / "project")
    study = specs(shift.parent / "project/config.yaml")["dimension_contractive"]
    assert (study.study.key, study.spec.seed, study.spec.files) == ("problem.arguments.d", 7, [str(shift)])


@pytest.mark.parametrize(
    ("cell", "settings"), [("unk", {"data.missing": "unk"}), ("-999", {"data": {"not_missing": [-999]}})]
)
def test_data_keys_apply_when_the_table_is_first_read(tmp_path, monkeypatch, cell, settings):
    monkeypatch.setenv("HOME", str(tmp_path))
    rows = [f"{index},{cell if index % 20 == 3 else index * 0.37 + 1}\n" for index in range(60)]
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(rows))
    request = Request.checked(Path("~"), None, "~/rows.csv", ["y"], settings, 5, 1)
    assert (request.base["problem"]["kind"], request.base["data"]["file"]) == ("regression", "rows.csv")


def test_config_finds_its_files_after_its_directory_moves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("project/code/prior.py", "problem.py", "table.csv", "elsewhere/deeper/table.csv"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    settings = {"prior.factory": "project/code/prior.py:build", "problem.files": ["table.csv"]}
    request = Request.checked(Path("project"), "problem.py:build", None, [], settings, 5, 1)
    monkeypatch.chdir(moved := Path("project").rename(tmp_path / "elsewhere/deeper/project"))
    expected = {tmp_path / "problem.py", tmp_path / "table.csv", moved / "code/prior.py"}
    assert set(map(Path, Spec.parse(request.base).located([moved]).files)) == expected


def test_init_does_not_shadow_a_config_with_another_suffix(tmp_path):
    (tmp_path / "config.yml").touch()
    with pytest.raises(mfnode.UserError, match=r"config\.yml exists already"):
        mfnode.init(tmp_path)


def test_with_no_option_it_writes_the_starter_and_replaces_nothing(tmp_path, root):
    assert mfnode.init(tmp_path).read_text() == (root / "config/starter.yaml").read_text()
    with pytest.raises(mfnode.UserError, match="exists already"):
        mfnode.init(tmp_path, minutes=3)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--problem p.py", "name a file and a function"),
        ("--problem absent.py:build", "there is no file"),
        ("--table rows.csv", "go together"),
        ("--minutes 0", "above 0"),
        ("--minutes nan", "above 0"),
        ("--cores 0", "1 or more"),
        ("--set training.sigm=1", "Did you mean 'sigma'"),
        ("--set training.noise_step=0.1", "cannot be sized around"),
        ("--problem p.py:build --set problem.kind=chizat", "--problem is of the kind"),
        ("--table a.csv --target y --set data.file=b.csv", "--table sets this key too"),
        ("--table data/penguins.csv --target species", "there is no file"),
        ("--set seed=1 --set seed=2", "given twice"),
        ("--set problem.kind=linear_quadratic --set training.step=5", "unstable"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, monkeypatch, words, said):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(commands, ["init", *words.split()])
    assert done.exit_code == 1 and said in done.output
    assert not list(tmp_path.iterdir())
