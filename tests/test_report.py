"""The report: what it says of each outcome, what it draws, and how it looks in a browser and in print."""

import base64
import html
import io
import json
import math
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from urllib.parse import unquote

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg

import mfnode
from mfnode.measures.estimates import Estimate
from mfnode.pipeline.analyse import findings
from mfnode.report import latex, ticks, wording
from mfnode.report.formulas import formula
from mfnode.report.page import PAPER, write_report
from mfnode.report.panels import write_figure
from mfnode.report.summary import summary
from mfnode.spec import load_spec
from mfnode.spec.shape import Shape
from mfnode.store.datasets import load_result, save_result
from mfnode.studies import kinds
from mfnode.theory.hypotheses import THEOREM_7

pytestmark = [pytest.mark.xdist_group("smoke"), pytest.mark.filterwarnings("ignore:Glyph")]
FIXTURES = Path(__file__).with_name("fixtures")
AWKWARD = "<script>alert('é')</script> & $x^{2}$ \\input{a}_% #1 \"数\"\nprint(1)"
LEVELS = np.array([8.0, 16, 32, 64])
SEVEN_POINTS = 7 * 96 / 72  # in CSS pixels


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program} on the PATH")


class Power(mfnode.Study):
    """Errors that are made up to fall as a given power."""

    kind: str = "power"
    title = "The error falls as 1/N₂"
    source = "Theorem 7"
    statement = r"\mathbb{E}\,|e|^2 \le \frac{c}{N_2}"
    theorem = THEOREM_7
    corrections = ("Theorem 7 has a misprint.",)
    power: float = -1
    scatter: float = 0.01

    def needs(self, spec, shape):
        return {}

    def analyse(self, spec, files, found):
        noise = np.random.default_rng(0).normal(0, self.scatter, (16, len(LEVELS)))
        error = xr.DataArray(
            LEVELS**self.power * np.exp(noise), {"particles": LEVELS}, ("replicate", "particles")
        )
        found.keep("error", error, "squared error", particles="particles N₂")
        found.slope("error", "particles", expected=-1, margin=0.1)
        found.plot("particles", {"error": "measured"}, "squared error", slope=-1, caption="The error falls.")


class Own(Power):
    kind: str = "my file.py:Own"
    title = AWKWARD
    source = ""
    statement = r"\frac{a}{ \left( \text{<script>}"
    theorem = None
    corrections = ()

    def analyse(self, spec, files, found):
        super().analyse(spec, files, found)
        found.row(AWKWARD, AWKWARD, Estimate(3.25))
        found.keep("named", xr.DataArray([1.0, np.nan], {"which": [AWKWARD, "b"]}), "named")
        found.plot("which", {"named": AWKWARD}, "$\\nonsense$", "logy", style="points")
        found.notes.append(AWKWARD)


def made(study, is_proved=True):
    """A study's dataset, on a problem whose hypotheses are proved or violated."""
    spec = load_spec(
        {"problem": {"kind": "bounded"}, "prior": {"kappa": 64}, "training": {"step": 0.01, "sigma": 1}}
    )
    values = {
        "kappa": 64,
        "prior_lipschitz": 64,
        "L_in_a": 1,
        "L_in_measure": 1,
        "L_proved": 2 if is_proved else math.nan,
    }
    constants = xr.Dataset(values, attrs={"assumptions": "proved" if is_proved else "violated"})
    return findings(study, spec, Shape(1, 1, {"a": 2}, 8), {"constants": constants})


def reported(folder, studies):
    """Make a report as the workflow does, and return the study files."""
    paths = [folder / "results/studies" / f"{name}.nc" for name in studies]
    panels = [folder / "results/figures" / f"{name}.json" for name in studies]
    for study, path, file in zip(studies.values(), paths, panels, strict=True):
        save_result(study, path)
        write_figure(load_result(path), None, file.with_suffix(".pdf"), file, "the-key")
    write_report(paths, panels, {"studies": list(studies)}, folder / "results/report.html", "the-key")
    return paths


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A folder with a report that has every outcome."""
    folder = tmp_path_factory.mktemp("every outcome")
    why = {"role": "control", "breaks": "The noise is not shared.", "because": "The runs then stay apart."}
    studies = {
        "beyond": made(Power(name="power_beyond", regime="wild", power=-0.5), is_proved=False),
        "wrong": made(Power(name="power_wrong", regime="tame", power=-0.5)),
        "fast": made(Power(name="power_fast", regime="tame", power=-2)),
        "noisy": made(Power(name="power_noisy", regime="tame", scatter=1)),
        "caught": made(Power(name="control_caught", power=0, **why)),
        "blind": made(Power(name="control_blind", role="control")),
        "own": made(Own(name=AWKWARD[:100])),
        "old": load_result(FIXTURES / "generalisation_v1.nc"),
    }
    reported(folder, studies)
    return folder


def source_of(folder):
    return (folder / "results/report.html").read_text()


def words_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def part_of(folder, start, end):
    return source_of(folder).partition(start)[2].partition(end)[0]


def test_the_opening_says_what_was_found_and_the_worst_first(mixed):
    found = [words_of(each) for each in part_of(mixed, 'id="abstract"', "<table").split("<p><b>")[1:]]
    said = {each.partition(".")[0]: each for each in found}
    assert list(said)[:2] == ["Under proved hypotheses", "Controls"]
    assert "1 of 3 tests supports the theory, 1 contradicts it and 1 is undecided" in found[0]
    assert "Theorem 7 only in part" in found[0]
    assert re.search(r"Theorem 7 \(wrong\): .* slope −0\.[45]\d* ± [\d.]+, expected ≤ −1\.", found[0])
    assert "the tests caught 1. “Blind” did not fail" in said["Controls"]
    assert "does not refute a theorem: Theorem 7 (beyond)" in said["Beyond proved hypotheses"]
    assert re.search(r"Theorem 7 \(fast\): .* slope −(2\.0|1\.9)", said["Sharper than claimed"])
    assert "Theorem 7 has a misprint." in said["Corrections to the printed text"]
    assert "the one test supports" in said["Outside the paper"]
    assert "1 test of Theorem 7" in said["Still open"]
    assert "generalisation" in said["Older files"]


def test_the_tally_keeps_proved_cases_and_controls_apart(mixed):
    rows = part_of(mixed, 'id="claims"', "</table>").split("<tr>")
    cells = {
        words_of(row.split("</td>")[0]): [words_of(cell) for cell in row.split("</td>")[1:-1]] for row in rows
    }
    proved = "1 contradicted 1 sharper 1 inconclusive"
    assert cells["1. The error falls as 1/N₂"] == ["Theorem 7", proved, "1 fails here", ""]
    assert cells["4. Controls: studies that are meant to fail"] == ["1 failed, as it must 1 did not fail"]


def test_a_claim_has_its_regimes_side_by_side_and_the_proved_first(mixed):
    section = part_of(mixed, '<section id="power">', "</section>")
    (figure,) = re.findall("<figure>.*?</figure>", section, re.DOTALL)
    assert re.findall(r'alt="(\w+):', figure) == ["wrong", "fast", "noisy", "beyond"]
    assert words_of(figure).endswith("Figure 2. The error falls.")
    unfolded = words_of(section.partition("<details")[0])
    assert "expected ≤ −1, to within 0.1" in unfolded
    assert re.search(r"Why inconclusive \(noisy\): .* Set replicates to \d+", unfolded)


def test_a_control_says_what_it_breaks_and_why_it_must_fail(mixed):
    section = words_of(part_of(mixed, '<section id="controls">', "<details"))
    assert "Broken: The noise is not shared. Why it must fail: The runs then stay apart." in section


def test_an_old_file_gains_its_relations_and_hides_what_it_varied(mixed):
    details = words_of(part_of(mixed, 'id="study-old"', "</table>"))
    settings, _, table = details.partition("Statistic")
    assert "layers n = 4" in settings
    assert "particles N₂ =" not in settings
    assert re.findall("[≤≥] \\S+", table) == ["≤ −1", "≤ −1", "≥ 1", "≤ 1"]  # and no negative λ


def test_a_users_text_stays_text(mixed):
    page = source_of(mixed)
    assert "<script" not in page
    assert " ".join(AWKWARD.split()).partition("$")[0] in words_of(part_of(mixed, "<nav", "</nav>"))
    assert "<script" not in formula(r"\text{<script>} \href{javascript:x}{y}")
    assert "javascript" not in formula(r"\href{javascript:x}{y}")
    panels = json.loads((mixed / "results/figures/own.json").read_text())["panels"]
    assert "$\\nonsense$" in base64.b64decode(panels[1]["svg"]).decode()


def test_the_table_of_claims_has_every_row(mixed):
    claims = pd.read_csv(mixed / "results/claims.csv")
    stored = load_result(FIXTURES / "generalisation_v1.nc")
    np.testing.assert_allclose(claims[claims.study == "generalisation"].estimate, stored["estimate"])
    assert list(claims.verdict[:4]) == ["fails here", "contradicted", "sharper", "inconclusive"]


@pytest.mark.parametrize("results", ["mixed", "smoke"])
def test_each_recipe_runs_as_copied_and_prints_its_numbers(results, request, monkeypatch):
    monkeypatch.chdir(folder := request.getfixturevalue(results))
    recipes = re.findall(r'<pre class="recipe">(.*?)</pre>', source_of(folder), re.DOTALL)
    assert len(recipes) == len(list(folder.glob("results/studies/*.nc")))
    assert "in the folder that holds results." in words_of(source_of(folder))
    for recipe in recipes:
        with redirect_stdout(io.StringIO()) as printed:
            exec(html.unescape(recipe), names := {})
        with names["ds"] as study:
            numbers = [float(line) for line in printed.getvalue().split()]
            np.testing.assert_allclose(numbers, study["estimate"], rtol=1e-4, atol=1e-9)


def test_the_summary_gives_the_tally_and_what_would_settle_a_claim(mixed):
    paths = sorted(mixed.glob("results/studies/*.nc"))
    lines = summary(paths, Path("results/report.html")).splitlines()
    assert lines[0] == "Under proved hypotheses: 1 contradicted, 1 sharper, 1 inconclusive."
    assert "Controls, which must fail: 1 did not fail, 1 failed." in lines
    assert any(re.match(r"  power_noisy .* Set replicates to \d+", line) for line in lines)
    assert lines[-1] == "The report is results/report.html"


def test_the_summary_and_the_page_import_nothing_heavy():
    check = "import sys, mfnode.report.summary, mfnode.report.page; assert not {'torch', 'matplotlib'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_report_of_measurements_alone_claims_nothing(tmp_path):
    class Measure(Own):
        def analyse(self, spec, files, found):
            found.row("mean", "cost", Estimate(0.5, 0.01))

    paths = reported(tmp_path, {"measure": made(Measure(name="measure"))})
    opening = words_of(part_of(tmp_path, 'id="abstract"', 'id="method"'))
    assert "These studies test no claim" in opening
    assert "hypotheses" not in opening
    assert summary(paths, Path("r.html")).startswith("1 measurement, and no verdict.")


@needs("pdflatex")
@needs("pdftotext")
@pytest.mark.parametrize("main", ["results/claims", "paper"])
def test_the_latex_table_compiles_alone_and_in_a_paper(mixed, main, tmp_path):
    (mixed / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{longtable}\begin{document}\input{results/claims} The end.\end{document}"
    )
    line = [
        "pdflatex",
        "-halt-on-error",
        "-interaction=batchmode",
        "-jobname=out",
        f"-output-directory={tmp_path}",
    ]
    subprocess.run([*line, f"{main}.tex"], cwd=mixed, check=True, capture_output=True)
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "out.pdf", "-"], text=True)
    assert re.search(r"≤ −1\s+proved\s+contradicted", text)
    assert "\\input{a}" in text
    assert ("The end." in text) == (main == "paper")


@given(st.text())
def test_any_text_becomes_balanced_ascii_tex(text):
    bare = re.sub(r"\\[^a-zA-Z]", "", latex.escaped(text))
    assert bare.isascii()
    assert bare.count("{") == bare.count("}")
    assert bare.count("$") % 2 == 0
    assert not set(bare) & set("%&#_~\n")


@pytest.mark.parametrize(
    ("raw", "read"),
    [
        ("training.sigma", "noise σ"),
        ("a2[0,1]", "a₂, entry 0, 1"),
        ("RMSE of body_mass_g", "RMSE of body mass g"),
        ("network X_T", "network X_T"),
    ],
)
def test_labels_are_words(raw, read):
    assert wording.label(raw) == read


def test_numbers_and_citations():
    assert [wording.number(x) for x in (-0.5, 1234.5, 2e-7, -0.0, math.nan)] == [
        "−0.5",
        "1234",
        "2×10⁻⁷",
        "0",
        "–",
    ]
    assert wording.with_error(-1.01734, 0.0302) == "−1.017 ± 0.030"
    assert wording.with_error(3.1834e-5, 1.3e-6) == "3.18×10⁻⁵ ± 1.3×10⁻⁶"
    assert (
        wording.cited(["Theorem 11", "Lemma 20", "Theorem 3", "Theorem 3"])
        == "Theorems 3 and 11 and Lemma 20"
    )
    assert latex.escaped("J^σ, X_T") == r"J\textsuperscript{${\sigma}$}, X\textsubscript{T}"


@given(st.floats(-20, 20), st.floats(-3, 1.3), st.booleans())
def test_ticks_lie_among_the_data_and_say_where_they_are(exponent, span, is_log):
    class Axis:
        def get_view_interval(self):
            return 10**exponent, 10 ** (exponent + 10**span)

    locator = ticks.Round(4, is_log)
    locator.set_axis(Axis())
    places, (low, high) = locator(), Axis().get_view_interval()
    assert 2 <= len(places) <= 6
    assert low <= min(places) < max(places) <= high
    plain = str.maketrans("−⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "--0123456789")
    labels = [re.sub("^10(?=[⁻⁰¹²³⁴⁵⁶⁷⁸⁹])", "1×10", label) for label in ticks.Plain().format_ticks(places)]
    np.testing.assert_allclose(
        [float(label.replace("×10", "e").translate(plain)) for label in labels], places
    )


def test_a_studys_figure_draws_its_means_and_its_guide_through_them():
    study = made(Power(name="power", power=-2))
    (axes,) = mfnode.figure(study).axes
    measured, guide = axes.lines
    np.testing.assert_allclose(measured.get_ydata(), study["error"].mean("replicate"))
    np.testing.assert_allclose(guide.get_ydata(), measured.get_ydata()[0] * 8 / LEVELS)
    assert [label.get_text() for label in axes.get_xticklabels()] == ["8", "16", "32", "64"]
    grey = mfnode.figure(study, style="grayscale").axes[0].lines[0].get_color()
    assert grey != measured.get_color()
    with pytest.raises(mfnode.UserError, match="no style"):
        mfnode.figure(study, style="greyscale")


def test_figures_drawn_in_threads_keep_their_styles_and_leave_none_behind():
    study, before = made(Power(name="power")), matplotlib.rcParams["axes.prop_cycle"]
    with ThreadPoolExecutor(4) as pool:
        figures = list(pool.map(lambda style: mfnode.figure(study, style), [None, "grayscale"] * 3))
    assert [figure.axes[0].lines[0].get_color() for figure in figures] == ["#0072B2", "0.00"] * 3
    assert matplotlib.rcParams["axes.prop_cycle"] == before


def test_a_grid_has_a_named_curve_for_each_value():
    study = made(Power(name="power"))
    study["error"] = study["error"] * xr.DataArray([1, 10], {"training.sigma": [0.5, 1.0]})
    (axes,) = mfnode.figure(study).axes
    assert [text.get_text() for text in axes.get_legend().texts] == [
        "noise σ = 0.5",
        "noise σ = 1",
        "slope −1",
    ]
    np.testing.assert_allclose(axes.lines[1].get_ydata(), 10 * axes.lines[0].get_ydata())


def test_a_runs_figure_draws_its_cost_clouds_and_paths():
    run = load_result(FIXTURES / "blocks_v1.nc")
    figure = mfnode.figure(FIXTURES / "blocks_v1.nc")
    cost, first, last, paths = figure.axes
    np.testing.assert_allclose(cost.lines[0].get_ydata(), run["cost_train"].mean(["replicate", "block"]))
    np.testing.assert_allclose(last.lines[0].get_xydata(), run["theta"][0, -1, -1, :, :2])
    np.testing.assert_allclose(first.lines[1].get_xydata(), run["theta"][0, 0, 0, :, :2])
    np.testing.assert_allclose(paths.lines[1].get_ydata(), run["x"][0, -1, 0, :, 1, 0])
    FigureCanvasAgg(figure).draw()


@pytest.mark.parametrize(
    ("file", "part", "shown"),
    [
        ("blocks_v1", lambda run: run.isel(s=-1, t=0), ["a₂, entry 0, 0", "state X"]),
        ("run_v1", lambda run: run.isel(replicate=1, t=[0], param=2), ["cost J", "density of particles"]),
        ("run_v1", lambda run: run["cost_train"].mean("replicate"), ["cost J"]),
        ("run_v1", lambda run: run[["theta"]].isel(replicate=0, s=0, t=0, drop=True), ["a₂, entry 0, 0"]),
        ("optimum_v1", lambda run: run.isel(t=0), None),
    ],
)
def test_a_sliced_run_is_drawn(file, part, shown):
    figure = mfnode.figure(part(xr.load_dataset(FIXTURES / f"{file}.nc")))
    labels = [" ".join(axes.get_ylabel().split()) for axes in figure.axes]
    assert labels == shown if shown else len(figure.axes[0].collections) == 1


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(mfnode.UserError, match="nothing to draw"):
        mfnode.figure(xr.load_dataset(FIXTURES / "run_v1.nc")[["xi"]])


# What a browser must find of any report, at any width. It gives a list of faults.
FAULTS = """(least) => {
  const faults = [], width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
  for (const each of document.querySelectorAll("main *")) {
    const box = each.getBoundingClientRect(), text = each.textContent.trim().slice(0, 40);
    if (box.width && (box.left < -1 || box.right > width + 1)) faults.push(`cut off: ${text}`);
    if (each.matches("tbody td") && text && !box.width && each.closest("table").checkVisibility())
      faults.push(`dropped: ${text}`);
    const hasText = [...each.childNodes].some(node => node.nodeType == Node.TEXT_NODE && node.data.trim());
    if (box.width && hasText && parseFloat(getComputedStyle(each).fontSize) < least) faults.push(`small: ${text}`);
  }
  for (const image of document.images)
    if (!image.naturalWidth || image.clientWidth / image.getAttribute("width") * 10 < least)
      faults.push(`small or missing: ${image.alt}`);
  for (const fraction of document.querySelectorAll("mfrac")) {
    const [above, below] = [...fraction.children].map(part => part.getBoundingClientRect());
    if (!above.width || above.bottom > below.top + 1) faults.push(`not a fraction: ${fraction.textContent}`);
  }
  if (!document.querySelector("mfrac")) faults.push("no formula");
  return faults;
}"""


@pytest.fixture(scope="module")
def every_formula(mixed):
    """The mixed report, with the statement of every built-in study added."""
    added = "".join(
        f'<div class="formula">{formula(kind.statement)}</div>' for kind in kinds().values() if kind.statement
    )
    assert not re.search(r"\\[a-z]|<code>", added)
    (file := mixed / "results/formulas.html").write_text(
        source_of(mixed).replace("</main>", f"{added}</main>")
    )
    return file


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page()


@needs("chromium")
def test_every_link_leads_somewhere_and_the_page_needs_no_other_file(chromium, smoke, tmp_path):
    alone, problems = shutil.copy(smoke / "results/report.html", tmp_path / "alone.html"), []
    chromium.on(
        "request", lambda asked: asked.url.startswith(("data:", alone.as_uri())) or problems.append(asked.url)
    )
    chromium.on("console", lambda message: problems.append(message.text))
    chromium.goto(alone.as_uri())
    assert not problems
    assert not chromium.evaluate(FAULTS, SEVEN_POINTS)
    chromium.add_style_tag(content="math { display: none }")  # where a hat is a ^
    assert not re.search(r"\\[a-z]{2,}|[$^`]|\w_\w", re.sub(r"Set .*", "", chromium.inner_text("main")))
    links = chromium.evaluate(
        "[...document.links].filter(a => a.checkVisibility()).map(a => a.getAttribute('href'))"
    )
    for link in (link for link in links if link.startswith("#")):
        assert chromium.locator(f"[id='{link[1:]}']").count() == 1
    files = {
        smoke / "results" / unquote(link) for link in links if link != PAPER and not link.startswith("#")
    }
    patterns = ("claims.*", "figures/*.pdf", "studies/*.nc")
    assert files == {file for pattern in patterns for file in smoke.glob(f"results/{pattern}")}
    assert PAPER in links
    chromium.locator("#provenance").scroll_into_view_if_needed()
    assert chromium.locator("nav").bounding_box()["y"] == pytest.approx(0, abs=1)


@needs("chromium")
@pytest.mark.parametrize(
    ("medium", "width"), [("screen", 390), ("screen", 1366), ("print", 688)]
)  # A4's text
def test_nothing_is_dropped_cut_off_or_small(chromium, every_formula, medium, width):
    chromium.emulate_media(media=medium)
    chromium.set_viewport_size({"width": width, "height": 800})
    chromium.goto(every_formula.as_uri())
    chromium.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert not chromium.evaluate(FAULTS, SEVEN_POINTS)


@needs("chromium")
def test_no_text_in_a_panel_is_clipped_or_overprinted(chromium, smoke, mixed):
    files = [*smoke.glob("results/figures/*.json"), *mixed.glob("results/figures/*.json")]
    panels = [
        base64.b64decode(panel["svg"]).decode()
        for file in files
        for panel in json.loads(file.read_text())["panels"]
    ]
    chromium.set_content("".join(svg[svg.index("<svg") :] for svg in panels))
    faults = chromium.evaluate("""() => [...document.querySelectorAll("svg")].flatMap(svg => {
      const frame = svg.getBoundingClientRect(), texts = [...svg.querySelectorAll("text")];
      const boxes = texts.map(text => text.getBoundingClientRect());
      const isOut = a => Math.max(frame.left - a.left, a.right - frame.right, frame.top - a.top,
        a.bottom - frame.bottom) > 1;
      const meet = (a, b) => Math.min(b.right - a.left, a.right - b.left, b.bottom - a.top, a.bottom - b.top) > 3;
      const isBad = (_, i) => isOut(boxes[i]) || boxes.slice(i + 1).some(b => meet(boxes[i], b));
      return texts.filter(isBad).map(text => text.textContent);
    })""")
    assert len(panels) > 20
    assert not faults


@needs("firefox-esr")
def test_the_formulas_render_in_firefox(every_formula, tmp_path):
    script = (
        f"<script>onload = () => dump(`FAULTS ${{JSON.stringify(({FAULTS})({SEVEN_POINTS}))}}\\n`)</script>"
    )
    (tmp_path / "page.html").write_text(every_formula.read_text() + script)
    (phone := tmp_path / "phone.html").write_text(
        '<iframe width="390" height="800" src="page.html"></iframe>'
    )
    preferences = {
        "browser.dom.window.dump.enabled": True,
        "network.dns.disabled": True,
        "network.proxy.type": 0,
    }
    (tmp_path / "user.js").write_text(
        "".join(f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items())
    )
    line = ["firefox-esr", "--headless", "--offline", "--profile", tmp_path]
    said = subprocess.check_output(
        [*line, "--screenshot", tmp_path / "page.png", phone.as_uri()], text=True, timeout=300, cwd=tmp_path
    )
    assert json.loads(re.search("FAULTS (.*)", said)[1]) == []
