"""Do the verdicts hold on settings that nobody tuned? python benchmarks/verdicts.py [--settings 200] [--follow 30]

It draws settings of `bounded` and `linear_quadratic`, where the theorems are true, and runs one study on each. It
fails if a row is contradicted, if the 95% intervals cover under 90% or over 99% of exact values, or if under half
of the rows are decided. `--follow` then reruns some undecided studies with the changes that their reasons ask for.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from mfnode.errors import UserError
from mfnode.measures import verdicts
from mfnode.pipeline.local import run_studies
from mfnode.report.claims import rows
from mfnode.spec.merging import merge
from mfnode.studies import kinds

DECIDED = (*verdicts.SUPPORT, *verdicts.MISSES)
SCHEMES = {"euler_maruyama": 0.7, "leimkuhler_matthews": 0.15, "underdamped": 0.15}
# Those with exact values come up more often for `linear_quadratic`, so that coverage is measured well.
EXACT = ("chaos_particles", "chaos_samples", "step_size")
OTHERS = (
    *("descent", "gibbs", "contraction", "depth", "cost_sampling", "generalisation"),
    *("conditional", "moments", "lipschitz", "picard"),
)
MANY = (*EXACT, "conditional", "cost_sampling")  # those that are run with many replicates too
MOST_REPLICATES, MOST_STEPS = 2**12, 2000  # that `--follow` will run


def draw(number: int, seed: int = 0) -> dict:
    """A config of one study. Times and steps are drawn in units of the fastest relaxation."""
    rng = np.random.default_rng([seed, number])

    def pick(*options):
        return options[rng.integers(len(options))]

    def spread(low: float, high: float) -> float:
        return float(f"{math.exp(rng.uniform(math.log(low), math.log(high))):.2g}")

    is_bounded = number % 2 == 0
    kind = pick(*EXACT, *OTHERS) if is_bounded or rng.random() < 0.35 else pick(*EXACT)
    kappa = spread(1, 100) if is_bounded else spread(0.5, 8)
    pull = (
        pick(0, spread(1e-3, 1), spread(1, 12), *[spread(12, 100)] * 5)
        if is_bounded
        else pick(0, *[spread(0.01, 8)] * 9)
    )
    if not pull and kind in ("gibbs", "cost_sampling"):  # there is no Gibbs measure without noise
        pull = 1e-2
    scheme = str(rng.choice(list(SCHEMES), p=list(SCHEMES.values())))
    if kind == "descent" and scheme == "underdamped":
        scheme = "leimkuhler_matthews"
    stiffness = pull / 2 + (1 if is_bounded else 3)
    replicates = pick(4, 16, 64, 256, 1024) if kind in MANY else pick(4, 16, 64)
    widest = (16, 256, 1024) if kind in ("gibbs", "descent") else (4, 16, 64) if replicates < 256 else (2, 8)
    # A long time with many replicates takes long steps, so that no setting costs more than a few seconds.
    most, span = min(128, round(384 / math.sqrt(replicates))), spread(0.5, 100) / stiffness
    step = float(f"{min(1 / stiffness, max(spread(0.01, 1) / stiffness, span / most)):.2g}")
    steps = max(1, min(most, round(span / step)))
    problem = {"kind": "linear_quadratic", "r": spread(0.02, 0.5)}
    base = {
        "seed": int(rng.integers(2**31)),
        "replicates": replicates,
        "problem": {"kind": "bounded", "frequency": spread(0.05, 0.4)} if is_bounded else problem,
        "data": {"samples": pick("population", "population", 32), "holdout": pick("population", 256)},
        "prior": {"kappa": kappa, "mean": pick(0, 0, 0.3, -1) if is_bounded else 0},
        "network": {
            "layers": pick(1, 2, 4),
            "particles": pick(*widest),
            "horizon": pick(0.5, 1, 1),
        },
        "training": {
            "sigma": math.sqrt(pull / kappa),
            "step": step,
            "time": float(f"{steps * step:.12g}"),
            "scheme": scheme,
        },
        "compute": {"dtype": pick("float32", "float64")},
    }
    widths, samples = pick([2, 4, 8], [4, 16], [8, 16, 32]), pick([2, 4, 8], [8, 64], [8, 32, 128])
    constant = {"constant_runs": pick(0, 4, 32), "constant_size": pick(16, 128)}
    own = {
        "chaos_particles": {
            "levels": widths,
            "reference": pick(2, 8) * widths[-1],
            "long_level": pick(0, 4),
        },
        "chaos_samples": {"levels": samples, "long_level": pick(0, 8), **constant},
        "step_size": {"refinement": pick(2, 4, 8)},
        "depth": {
            "levels": pick([1, 2, 4], [2, 4, 8]),
            "reference": pick(32, 64),
            "start": pick("constant", "rough"),
        },
        "generalisation": {
            "particles": widths,
            "reference": 8 * widths[-1],
            "samples": samples,
            "data_sets": pick(8, 64),
            **constant,
        },
        "conditional": {"levels": samples},
    }
    return {"base": base, "studies": [{"kind": kind, **own.get(kind, {})}]}


def exact_values(found: xr.Dataset, table: pd.DataFrame) -> pd.Series:
    """The true value of each row's estimate, where the linear-quadratic problem gives one."""
    exact = pd.Series(math.nan, table.index)
    for row in table.itertuples():
        if f"{row.array}_exact" not in found or not row.high > row.low or "rounding" in row.reason:
            continue
        values = found[f"{row.array}_exact"]
        if row.statistic == "ratio to exact":
            exact[row.Index] = 1.0
        elif row.statistic == "slope":
            exact[row.Index] = np.polyfit(np.log(values[values.dims[0]]), np.log(values), 1)[0]
    return exact


def judged(config: dict) -> pd.DataFrame:
    """The config's rows that have a verdict, each with its exact value if there is one."""
    with tempfile.TemporaryDirectory() as folder:
        (found,) = run_studies(config, folder).values()
    table = rows(found)
    return table.assign(exact=exact_values(found, table))[table["role"] == "claim"]


def survey(numbers: Iterable[int], seed: int = 0) -> pd.DataFrame:
    tables = []
    for number in numbers:
        try:
            tables.append(judged(draw(number, seed)).assign(setting=number))
        except UserError as refusal:
            print(f"setting {number} was refused: {refusal}", flush=True)
    return pd.concat(tables, ignore_index=True)


def follow(config: dict, row: pd.Series, rounds: int = 3) -> tuple[str, int]:
    """A row's verdict after doing what its reason asks, again if need be, and how many reruns that took."""
    given = config["studies"][0]
    study = kinds()[given["kind"]].parse({"name": given["kind"], **given})
    for done in range(rounds):
        if row["verdict"] in DECIDED:
            return row["verdict"], done
        remedy = json.loads(row["remedy"])
        if not remedy:
            return "no key to change", done
        if max(remedy.get(key, 0) for key in ("replicates", "data_sets", "constant_runs")) > MOST_REPLICATES:
            return "too large to try", done
        study = study.changed(remedy)
        training = merge(config["base"], study.set)["training"]
        if training["time"] / training["step"] > MOST_STEPS:
            return "too large to try", done
        table = judged({**config, "studies": [study.plain()]})
        same = table[
            (table["statistic"] == row["statistic"])
            & (table["array"].isin([row["array"], ""]) | (row["array"] == ""))
        ]
        row = (same if len(same) else table).iloc[0]
    return row["verdict"], rounds


def summary(table: pd.DataFrame) -> dict[str, float]:
    exact = table.dropna(subset="exact")
    return {
        "settings": table["setting"].nunique(),
        "rows": len(table),
        "proved": int((table["hypotheses"] == "proved").sum()),
        "contradicted": int((table["verdict"] == verdicts.CONTRADICTED).sum()),
        "decided": float(table["verdict"].isin(DECIDED).mean()),
        "exact values": len(exact),
        "covered": float(((exact["low"] <= exact["exact"]) & (exact["exact"] <= exact["high"])).mean()),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--follow", type=int, default=0, help="how many inconclusive rows to follow up")
    parser.add_argument("-o", "--output", help="a CSV file for all the rows")
    options = parser.parse_args()
    table = survey(range(options.settings), options.seed)
    if options.output:
        table.to_csv(options.output, index=False)
    print(pd.crosstab(table["claim"], table["verdict"], margins=True).to_string())
    found = summary(table)
    print(", ".join(f"{name}: {value:.3g}" for name, value in found.items()), flush=True)
    unsure = table[table["verdict"] == verdicts.INCONCLUSIVE]
    for _, row in unsure.sample(min(options.follow, len(unsure)), random_state=options.seed).iterrows():
        verdict, reruns = follow(draw(row["setting"], options.seed), row)
        print(
            f"{row['setting']} {row['claim']}, {row['statistic']}: {verdict} after {reruns}. {row['reason']}",
            flush=True,
        )
    print(f"{time.process_time():.0f} CPU seconds")
    return int(found["contradicted"] > 0 or found["decided"] < 0.5 or not 0.9 <= found["covered"] <= 0.99)


if __name__ == "__main__":
    sys.exit(main())
