"""Do `mfnode init` and `mfnode run` decide the claims, within the budget?

    python benchmarks/pilot.py FOLDER harvest unicycle radial --minutes 2
    python benchmarks/pilot.py FOLDER diabetes denoiser --minutes 3
    python benchmarks/pilot.py FOLDER bounded linear_quadratic --seeds 1 2 3 4 5 --minutes 1.5 --in-process

Times are CPU seconds of all the processes, so other work on the machine does not count.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import pandas as pd
import psutil
from sklearn.datasets import load_diabetes

from mfnode.cli import commands
from mfnode.measures import verdicts
from mfnode.pilot.recipes import CLAIMS
from mfnode.pipeline.local import run_studies
from mfnode.report import claims
from mfnode.spec.yaml_io import read_yaml

FILE = Path(__file__).resolve().with_name("pilot_problems.py")
PROBLEMS = ("harvest", "unicycle", "radial", "diabetes", "denoiser", "bounded", "linear_quadratic")


def subject(name: str, place: Path) -> list:
    """The options of `mfnode init` that give it a problem.

    `diabetes` is the table of 442 patients from Efron, Hastie, Johnstone and Tibshirani (2004), Least Angle
    Regression, as scikit-learn ships it under its BSD 3-Clause licence. Four inputs make d = 5 and p = 35.
    """
    if name != "diabetes":
        return ["--problem", f"{FILE}:{name}"]
    rows = load_diabetes(as_frame=True, scaled=False).frame[["age", "bmi", "bp", "s5", "target"]]
    rows.to_csv(table := place / "diabetes.csv", index=False)
    return ["--table", table, "--target", "target"]


def cpu_seconds(folder: Path, *words: object) -> float:
    """Of a command and all that it starts. The last half second of a process that is killed may be missed."""
    with (folder / f"{words[0]}.log").open("w") as log:
        line = [sys.executable, "-m", "mfnode", *map(str, words)]
        command, seconds = psutil.Popen(line, cwd=folder, stdout=log, stderr=subprocess.STDOUT), 0.0
        while command.poll() is None:
            with suppress(psutil.Error):
                tree = [command, *command.children(recursive=True)]
                seconds = max(seconds, sum(sum(each.cpu_times()[:4]) for each in tree))
            time.sleep(0.5)
    if command.returncode:
        print(f"mfnode {words[0]} failed: see {log.name}")
    return seconds


def tally(name: str, rows: pd.DataFrame) -> None:
    """A claim is decided if one of its rows is, and none is inconclusive."""
    rows = rows[rows["role"] == "claim"]
    decided = set(rows[rows["verdict"].isin(verdicts.SUPPORT + verdicts.MISSES)]["claim"])
    decided -= set(rows[rows["verdict"] == verdicts.INCONCLUSIVE]["claim"])
    absent = [claim for claim in CLAIMS if claim not in set(rows["claim"])]
    print(
        f"{name}: {len(decided)} of {len(CLAIMS)} decided, in {len(rows)} rows. Left out: {absent}",
        flush=True,
    )
    for row in rows[~rows["verdict"].isin(verdicts.SUPPORT)].itertuples():
        numbers = f"{row.estimate:.3g} [{row.low:.3g}, {row.high:.3g}] against {row.expected:.3g}"
        print(
            f"  {row.verdict}: {row.study}, {row.statistic} of {row.of}: {numbers}. {row.reason}", flush=True
        )


def by_commands(place: Path, words: list) -> tuple[float, float, pd.DataFrame]:
    seconds = cpu_seconds(place, "init", *words), cpu_seconds(place, "run", "--cores", 1)
    return *seconds, pd.read_csv(place / "results/claims.csv").fillna({"reason": ""})


def in_process(place: Path, words: list) -> tuple[float, float, pd.DataFrame]:
    """The same jobs, without imports, Snakemake, figures and the report."""
    began = time.process_time()
    commands(["init", str(place), *map(str, words)], standalone_mode=False)
    piloted = time.process_time()
    studies = run_studies(read_yaml(place / "config.yaml"), place)
    return piloted - began, time.process_time() - piloted, pd.concat(map(claims.rows, studies.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("problems", nargs="+", choices=PROBLEMS)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--in-process", action="store_true")
    given = parser.parse_args()
    for seed, name in product(given.seeds, given.problems):
        (place := given.folder.resolve() / f"{name}-{seed}").mkdir(parents=True)
        words = [*subject(name, place), "--minutes", given.minutes, "--cores", 1, "--set", f"seed={seed}"]
        pilot, run, rows = (in_process if given.in_process else by_commands)(place, words)
        tally(f"{place.name}, pilot {pilot:.0f} s and run {run:.0f} s for {60 * given.minutes:.0f} s", rows)
