"""Section 2.3: the cost's rate in N2 does not depend on p, although the Wasserstein distance's does."""

import xarray as xr
from pydantic import PositiveInt

from mfnode.errors import UserError
from mfnode.measures.distances import coupled, wasserstein
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import ladders
from mfnode.studies.base import (
    Files,
    Need,
    Sizes,
    Study,
    Transport,
    cost_apart,
    final,
    independent,
    lean,
    stacked,
)
from mfnode.studies.findings import Findings
from mfnode.theory import hypotheses

_SAMPLES, _MORE_SAMPLES = 32, 256  # the pair of runs that gives the constants of 1/N1
_WASSERSTEIN = hypotheses.Theorem("Section 2.3", (hypotheses.ASSUMPTIONS,))


class Dimension(Study):
    """As the state and the parameters grow: the rates in N₂ of the cost's error and of the Wasserstein distance
    between independent clouds, and the constants of Theorems 7 and 9.
    """

    kind: str = "dimension"
    title = "The cost's rate in N₂ is free of dimension, and the Wasserstein rate is not"
    source = "Section 2.3"
    statement = (
        r"\mathbb{E}\,|J(\nu^N) - J(\nu)|^2 = O(1/N), \qquad \mathbb{E}\,\mathcal{W}_2^T(\nu^N, \nu)^2 = "
        r"O(N^{-2/p})"
    )
    where = "Here ν^N is the control that N particles make."
    ours = (
        "The paper says only that the Wasserstein rate deteriorates. The exponent −2/p is that of matching two "
        "independent clouds in p > 2 dimensions.",
        "Theorems 7 and 9 say that c is free of d and p. We measure it as N₁ times the error from samples plus "
        "N₂ times the error from particles. Their c depends on L, which may itself grow with d.",
    )
    theorem = hypotheses.THEOREM_9
    dims: Sizes = (1, 2, 4, 8)
    """d. In the built-in regression, with a bias, p = d (d + 2)."""
    key: str = "problem.dim"
    """The dotted key that sets d. For your own problem it is the factory's argument, as in `problem.arguments.d`."""
    levels: Sizes = (32, 64, 128, 256)
    """N2."""
    reference: PositiveInt = 2048
    """Particles of the reference. Each level must divide it."""

    def _ladders(self, spec: Spec) -> dict[int, ladders.Ladder]:
        if spec.data.file:
            raise UserError("a table has no dimension to vary. Remove the study.")
        section, name, *_ = *self.key.split("."), ""
        if section == "problem" and name not in type(spec.problem).model_fields:
            raise UserError(
                f"this problem has no {self.key} to vary. Give the `key` that sets d, or remove the study."
            )
        specs = {d: lean(independent(spec, f"dim={d}"), {self.key: d}) for d in self.dims}
        return {d: ladders.particles(each, self.levels, self.reference) for d, each in specs.items()}

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        needs: dict[str, Need] = {}
        for d, ladder in self._ladders(spec).items():
            few = {"network.particles": self.levels[0], "data.holdout": _MORE_SAMPLES}
            pair = {
                f"samples={n}": Need("run", ladder.reference.changed({**few, "data.samples": n}))
                for n in (_SAMPLES, _MORE_SAMPLES)
            }
            needs |= {f"dim={d}_{name}": need for name, need in (ladder.needs() | pair).items()}
        return needs

    def transports(self, spec: Spec, shape: Shape) -> list[Transport]:
        clouds = len(self.dims) * spec.replicates * spec.network.layers
        return [Transport(clouds, level, level) for level in self.levels]

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        by_dim = self._ladders(spec)
        measured = xr.concat([_measure(d, ladder, files) for d, ladder in by_dim.items()], "p")
        if len(set(measured["p"].values)) < len(self.dims):
            raise UserError(f"{self.key} does not change the number of parameters. Give `key` one that does.")
        axes = {"p": "parameters p", "d": "dimension d"}
        found.keep("cost", measured["cost"], "squared cost error", particles="particles N₂", **axes)
        found.keep("w2t", measured["w2t"], "squared W₂ᵀ between independent clouds", cloud="particles N₂")
        finer = by_dim[self.dims[0]].finer
        for p in measured["p"].values.tolist():
            found.slope("cost", "particles", *ladders.RATES["particles"], finer=finer, at={"p": p})
            found.slope(
                "w2t",
                "cloud",
                -2 / max(2, p),
                0.15,
                finer=finer,
                at={"p": p},
                theorem=_WASSERSTEIN,
                ours=True,
            )
        for name, theorem in (("constant_7", hypotheses.THEOREM_7), ("constant_9", hypotheses.THEOREM_9)):
            found.keep(name, measured[name], f"the constant of {theorem.source}")
            found.growth(name, "p", theorem=theorem)
        _draw(found)
        found.notes.append(
            f"A coupled run of {self.reference:,} particles stands in for the mean-field limit. At each d the "
            "problem's `population` is taken as the law."
        )


def _measure(d: int, ladder: ladders.Ladder, files: Files) -> xr.Dataset:
    reference = files[f"dim={d}_particles_reference"].isel(s=[-1])
    runs = [files[f"dim={d}_{level}"].isel(s=[-1]) for level in ladder.levels]
    cost = stacked([cost_apart(run, reference) for run in runs], "particles", ladder.x)
    error = stacked([final(coupled(run, reference)) for run in runs], "particles", ladder.x)
    apart = [
        final(wasserstein(run.isel(particle=slice(n)), run.isel(particle=slice(n, 2 * n)))) ** 2
        for run, n in zip(runs, map(int, ladder.sizes), strict=True)
    ]
    few, many = (files[f"dim={d}_samples={n}"].isel(s=[-1]) for n in (_SAMPLES, _MORE_SAMPLES))
    samples = 1 / (1 / _SAMPLES - 1 / _MORE_SAMPLES)
    arrays = {
        "cost": cost,
        "w2t": stacked(apart, "cloud", ladder.sizes),
        "constant_7": (error * error["particles"]).mean("particles") + samples * final(coupled(few, many)),
        "constant_9": (cost * cost["particles"]).mean("particles")
        + samples * cost_apart(few, many, "cost_holdout"),
    }
    coordinates = {"d": ("p", [d]), "particles_level": ("particles", list(ladder.sizes))}
    measured = xr.Dataset(arrays).compute().expand_dims(p=[reference.sizes["param"]])
    return measured.assign_coords(coordinates).transpose("replicate", ...)


def _draw(found: Findings) -> None:
    """A curve for each p. The arrays by p have the numbers, and these copies give each curve its label."""
    curves: dict[str, dict[str, str]] = {"cost": {}, "w2t": {}}
    for name, labels in curves.items():
        array = found.arrays[name]
        for p in array["p"].values.tolist():
            found.keep(f"{name}_{p}", array.sel(p=p, drop=True), f"{array.attrs['long_name']} at p = {p}")
            labels[f"{name}_{p}"] = f"p = {p}"
    caption = (
        "The cost's error against the number of particles, for each number p of parameters in a particle."
    )
    found.plot(
        "particles", curves["cost"], "squared cost error", slope=-1, caption=caption, ticks="particles_level"
    )
    caption = "The Wasserstein distance between independent clouds of particles, for each p."
    found.plot("cloud", curves["w2t"], "squared W₂ᵀ", caption=caption)
    caption = "The constants of Theorems 7 and 9, which are claimed to be free of dimension."
    found.plot("p", {"constant_7": "Theorem 7", "constant_9": "Theorem 9"}, "constant c", caption=caption)
