"""Two models of the cost's error, fitted to Theorem 9's four sweeps and tested on other configurations."""

import json
import math
from dataclasses import asdict, replace

import numpy as np
import xarray as xr

from mfnode import problems
from mfnode.measures import estimates
from mfnode.measures.budget import ErrorModel
from mfnode.measures.estimates import Estimate
from mfnode.spec import Spec
from mfnode.studies import doubts
from mfnode.studies.base import Files, final, independent, stacked
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import Findings

# S as a share of training.time, N1, N2, and h as a share of training.step
_CONFIGURATIONS = (
    (1, 24, 96, 1),
    (1, 192, 12, 1 / 2),
    (1, 96, 48, 1),
    (1 / 4, 48, 24, 1 / 4),
    (1 / 2, 12, 12, 1),
    (1 / 2, 384, 96, 1),
)
_SIZES = {"time": "training time S", "samples": "samples N₁", "particles": "particles N₂", "step": "step h"}
_ENVELOPE = "worst ratio", "unseen error to Theorem 9's bound"


def runs(base: Spec) -> dict[str, Spec]:
    step, made = base.training.step, {}
    for number, (share, samples, particles, part) in enumerate(_CONFIGURATIONS, 1):
        name, steps = f"unseen_{number}", max(1, round(share * base.training.time / step))
        training = {"time": float(f"{steps * step:.12g}"), "step": step * part, "noise_step": None}
        changes = {"data.samples": samples, "network.particles": particles, "training": training}
        made[name] = independent(base, name).changed(changes)
    return made


def fit(found: Findings, rate: float) -> tuple[ErrorModel, ErrorModel] | None:
    """The sharper model, with a constant from each sweep, and Theorem 9's bound, with one for them all."""
    time = found.arrays["error_time"]
    samples, particles, step = (
        found.arrays[name].mean(found.arrays[name].dims[:1])
        for name in ("error_samples", "error_particles", "error_step")
    )
    if not all((error > 0).all() for error in (time, samples, particles, step)):
        return None
    h = step["step"]
    order = float(np.clip(round(np.polyfit(np.log(h), np.log(step), 1)[0]), 1, 4))
    ratios = {
        "time": time * np.exp(rate * time["s"]),
        "samples": samples * samples["samples"],
        "particles": particles * particles["particles"],
        "step": step / h**order,
    }
    constants = {name: float(np.exp(np.log(ratio).mean())) for name, ratio in ratios.items()}
    sharp = ErrorModel(**constants, rate=rate, order=order)
    c = 4 * max(float(ratio.max()) for ratio in {**ratios, "step": step / h}.values())
    found.arrays.attrs["error_model"] = json.dumps(asdict(sharp))
    found.value("c", "fitted constant", "Theorem 9's c", c)
    terms = {"time": "exp(−λS)", "samples": "1/N₁", "particles": "1/N₂", "step": f"h to the power {order:g}"}
    for name, term in terms.items():
        found.value(f"c_{name}", "fitted constant", f"the sharper model's {term}", constants[name])
    return sharp, ErrorModel(c, rate, c, c, c, 1)


def test(specs: dict[str, Spec], files: Files, found: Findings, rate: float, no_rate: Doubt | None) -> None:
    optimum, models = files["optimum"], None if no_rate else fit(found, rate)
    if refusal := optimum.attrs.get("refusal"):
        found.untested(*_ENVELOPE, Doubt(refusal), 1.0, "<=", runs=specs, ours=True)
        return
    best, uncertainty = (optimum[name].values.item() for name in ("cost_train", "cost_error"))
    train, cost = (_costs(specs, files, side) for side in ("cost_train", "cost_holdout"))
    axes = {"unseen": "unseen configuration", **{f"unseen_{name}": label for name, label in _SIZES.items()}}
    found.keep("error_unseen", (cost - best) ** 2, "squared cost error on unseen configurations", **axes)
    if models:
        _against_models(*models, cost - best, uncertainty, list(specs), found)
    else:
        doubt = no_rate or Doubt("A sweep has no error to fit. Follow the reason in its row")
        found.row(
            *_ENVELOPE,
            Estimate(math.nan),
            1.0,
            "inconclusive",
            relation="<=",
            runs=specs,
            ours=True,
            unless=doubt,
        )
    solutions = [problems.solution(spec) for spec in specs.values()]
    if all(solution and solution.has_errors for solution in solutions):
        exact = [solution.cost_error() for solution in solutions]
        found.against_exact("error_unseen", exact, runs=specs, tests="learning")
    found.keep("excess", cost - best, "population cost less the optimum's")
    found.keep("gap", cost - train, "population cost less training cost")
    _parts(optimum, found)
    curves = found.curves(
        error_unseen="measured", envelope="Theorem 9", sharper="sharper model", error_unseen_exact="exact"
    )
    found.plot(
        "unseen",
        curves,
        "squared cost error",
        "logy",
        style="points",
        caption="The error against the optimum on six configurations that the models were not fitted to.",
        roles={"envelope": "bound", "error_unseen_exact": "exact"},
    )
    found.notes.append(
        f"The optimum is {optimum.attrs['method']}. Both models use the measured λ, and are fitted to the four "
        "sweeps alone."
    )


def _costs(specs: dict[str, Spec], files: Files, side: str) -> xr.DataArray:
    """[data_set, unseen], with each configuration's S, N1, N2 and h as coordinates."""
    sizes = [
        (spec.training.time, spec.data.train_size, spec.network.particles, spec.training.step)
        for spec in specs.values()
    ]
    labels = [f"N₁ {n1}, N₂ {n2}, h {h:g}, S {s:g}" for s, n1, n2, h in sizes]
    columns = {
        f"unseen_{name}": ("unseen", list(column))
        for name, column in zip(_SIZES, zip(*sizes, strict=True), strict=True)
    }
    costs = stacked([final(files[name][side]) for name in specs], "unseen", labels)
    return costs.compute().rename(replicate="data_set").assign_coords(columns)


def _against_models(
    sharp: ErrorModel,
    envelope: ErrorModel,
    off: xr.DataArray,
    uncertainty: float,
    runs: list[str],
    found: Findings,
) -> None:
    """`off` is each cost less the optimum's, which has this standard `uncertainty`."""
    sizes = [off[f"unseen_{name}"] for name in _SIZES]
    bound = found.keep("envelope", envelope(*sizes), "Theorem 9's bound, with c from the sweeps")
    predicted = found.keep("sharper", sharp(*sizes), "the sharper model's error")

    ratios = off**2 / bound
    worst = {"unseen": int(ratios.mean("data_set").argmax("unseen"))}
    ratio = estimates.mean_of_squares(ratios[worst])
    from_optimum = float((2 * abs(off[worst].mean()) + uncertainty) * uncertainty / bound[worst])
    unsure = doubts.too_noisy(ratio, ratio.error / 2, "data_sets")
    if from_optimum > ratio.error:
        unsure = Doubt(
            "The optimum is too uncertain", {"training.sigma": 2 * found.constants.spec.training.sigma}
        )
    found.bound(
        *_ENVELOPE,
        replace(ratio, error=math.hypot(ratio.error, from_optimum)),
        1.0,
        "(ds['error_unseen'].mean('data_set') / ds['envelope']).max()",
        runs=runs,
        ours=True,
        array="error_unseen",
        if_unsure=unsure,
    )
    misses = [estimates.mean_of_squares(column) for column in (off**2 / predicted).to_numpy().T]
    furthest = int(np.argmax([abs(np.log(miss.value)) for miss in misses]))
    recipe = f"(ds['error_unseen'] / ds['sharper']).isel(unseen={furthest}).mean()"
    of = "unseen error to the sharper model"
    found.row("worst ratio", of, misses[furthest], 1.0, recipe=recipe, runs=runs, ours=True)


def _parts(optimum: xr.Dataset, found: Findings) -> None:
    """The theorem's three parts of the population cost, and its gap, in the last configuration."""
    best, entropy = (optimum[name].values.item() for name in ("cost_train", "entropy"))
    penalty = found.constants.spec.training.sigma**2 / 2 * entropy
    for name, statistic, of in (
        ("gap", "gap", "population less training cost, in the last unseen configuration"),
        ("excess", "part of the cost", "numerical error, in the last unseen configuration"),
    ):
        recipe = f"ds[{name!r}].isel(unseen=-1).mean()"
        found.row(
            statistic, of, estimates.mean(found.arrays[name].isel(unseen=-1)), recipe=recipe, array=name
        )
    if np.isfinite(penalty):
        found.value("entropy_term", "part of the cost", "entropy term", -penalty)
        found.value("least_objective", "part of the cost", "least regularised cost", best + penalty)
