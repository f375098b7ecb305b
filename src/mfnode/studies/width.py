"""The error of a trained network's output over depth and width, from shared and from independent starts."""

from itertools import product
from typing import ClassVar

import numpy as np
import xarray as xr
from pydantic import Field

from mfnode.errors import UserError
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts
from mfnode.studies.base import Files, Need, Sizes, Study, lean
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import Findings
from mfnode.theory import hypotheses
from mfnode.theory.hypotheses import Theorem, in_spec, observed

# Layers that start apart are given noise of their own too, or training would draw them together again.
STARTS = {
    "independent": {"init.layers": "independent", "training.noise": "per_layer"},
    "shared": {"init.layers": "shared", "training.noise": "shared"},
}
TITLES = {"independent": "Independent starts", "shared": "Shared starts"}
HIDDEN_WIDTH = Theorem(
    "Chizat (2025)",
    (
        observed("φ and g are as regular as his bound needs", hypotheses.UNKNOWN),
        in_spec("σ = 0", lambda spec: not spec.training.sigma),
        *hypotheses.PAPERS_DYNAMICS[:2],
    ),
)
_AXES = {"layers": "layers n", "particles": "particles N₂"}
_MARGIN = 0.25


class Width(Study):
    """Networks of each depth and width are trained on the same data as a much deeper and wider one. Their error is
    the mean square, over training inputs and components, of the difference in X_T. Their variance is that between
    networks which differ only in their particles' random numbers."""

    kind: str = "width"
    title = "When layers start independently, depth does the work of width"
    source = "Chizat (2025)"
    statement = r"|\hat X_T - X_T| \le c \left(\frac{1}{n} + \frac{1}{\sqrt{n N_2}}\right)"
    ours: ClassVar[tuple[str, ...]] = (
        "The bound is from Chizat, The Hidden Width of Deep ResNets (arXiv:2509.10167), for gradient descent. With "
        "noise, we give each layer that starts independently its own Brownian motion, and expect the same rates.",
        "From the paper's shared start, Theorem 7 and Proposition 37 lead us to expect 1/n + 1/√N₂ instead.",
    )
    theorem = HIDDEN_WIDTH

    layers: Sizes = (4, 8, 16, 32)
    """n. The layers of `interpolation` are its data's cells, so they stay as they are."""
    particles: Sizes = (2, 8, 32)
    """N2."""
    networks: int = Field(8, ge=2, le=1024)
    """Networks of each size that are trained on each replicate's data."""
    refinement: int = Field(4, ge=2, le=64)
    """How many times deeper, and wider, the reference is than the largest of them."""

    def prepared(self, spec: Spec) -> Spec:
        if spec.init.source:
            raise UserError("this study draws its own starts. Remove init.from, or the study.")
        return super().prepared(spec).changed(STARTS["shared"])

    def depths(self, spec: Spec) -> tuple[int, ...]:
        return (spec.network.layers,) if spec.problem.predicts == "paths" else self.layers

    def reference_size(self, spec: Spec) -> tuple[int, int]:
        if len(self.depths(spec)) == 1:
            return spec.network.layers, self.refinement**2 * self.particles[-1]
        return self.refinement * self.layers[-1], self.refinement * self.particles[-1]

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        def outputs(start: str, layers: int, particles: int, blocks: int) -> Need:
            network = {"layers": layers, "particles": particles, "blocks": blocks}
            return Need("outputs", lean(spec, {**STARTS[start], "network": network}))

        levels = product(STARTS, self.depths(spec), self.particles)
        needs = {_name(*level): outputs(*level, self.networks) for level in levels}
        return needs | {"reference": outputs("independent", *self.reference_size(spec), 1)}

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        self.keep_errors(spec, files, found)
        size = float((files["reference"]["output"].astype(float) ** 2).mean())
        floor = doubts.rounding_floor(found.constants, size, spec.training.step)
        self._over_depth(spec, found, floor)
        for start in STARTS:
            variance = _over_data(self._outputs(start, spec, files).var("block", ddof=1), files)
            found.keep(f"variance_{start}", variance, f"variance from {start} starts")
            self._over_width(start, spec, found, floor)

    def keep_errors(self, spec: Spec, files: Files, found: Findings) -> None:
        """Store each start's squared error: [replicate, layers, particles]."""
        reference = files["reference"]["output"].squeeze("block")
        for start in STARTS:
            error = _over_data(((self._outputs(start, spec, files) - reference) ** 2).mean("block"), files)
            found.keep(f"error_{start}", error, f"squared error from {start} starts", **_AXES)
        layers, particles = self.reference_size(spec)
        share = self.depths(spec)[-1] * self.particles[-1] / (layers * particles)
        found.notes.append(
            f"The reference has {layers:,} layers of {particles:,} particles, which start independently. Its own "
            f"variance is about {share:.0%} of that of the largest other network with such a start."
        )

    def _outputs(self, start: str, spec: Spec, files: Files) -> xr.DataArray:
        depths = self.depths(spec)
        grid = [[files[_name(start, n, m)]["output"].compute() for m in self.particles] for n in depths]
        outputs = xr.concat([xr.concat(row, "particles") for row in grid], "layers").astype(float)
        sizes = {"layers": list(depths), "particles": list(self.particles)}
        return outputs.assign_coords(sizes).transpose("replicate", "layers", "particles", ...)

    def _over_depth(self, spec: Spec, found: Findings, floor: float) -> None:
        if len(self.depths(spec)) == 1:
            cells = Doubt("The layers are the data's cells, so depth cannot change alone")
            found.untested("slope", "squared error from independent starts against layers n", cells, -1)
            return
        narrowest = {"particles": self.particles[0]}
        found.slope(
            "error_independent",
            "layers",
            expected=-1,
            margin=_MARGIN,
            finer={"layers": [4 * n for n in self.layers]},
            at=narrowest,
            ours=bool(spec.training.sigma),
            unless=_unfit(found.arrays["error_independent"].sel(narrowest), floor, found),
        )
        found.slope("error_shared", "layers", at=narrowest)
        captions = {
            "independent": "The squared error should fall at least as 1/n, however narrow the network.",
            "shared": "Depth cannot take the error below that of N₂ particles.",
        }
        for start, caption in captions.items():
            curves = {f"error_{start}": start}
            found.plot("layers", curves, "squared error", slope=-1, title=TITLES[start], caption=caption)

    def _over_width(self, start: str, spec: Spec, found: Findings, floor: float) -> None:
        """The variance, and not the error, since finite depth puts a floor under that."""
        name, deepest = f"variance_{start}", {"layers": self.depths(spec)[-1]}
        found.slope(
            name,
            "particles",
            expected=-1,
            margin=_MARGIN,
            finer={"particles": [4 * m for m in self.particles]},
            at=deepest,
            theorem=hypotheses.THEOREM_7 if start == "shared" else HIDDEN_WIDTH,
            ours=bool(spec.training.sigma) or start == "shared",
            unless=_unfit(found.arrays[name].sel(deepest), floor, found),
        )
        caption = "The variance should fall as 1/N₂ at each depth."
        found.plot("particles", {name: start}, "variance", slope=-1, title=TITLES[start], caption=caption)


def _unfit(errors: xr.DataArray, floor: float, found: Findings) -> Doubt | None:
    """Why these errors can show no rate, if so."""
    if not np.isfinite(errors).all():
        return Doubt("Training diverged at some of these sizes", doubts.shorter_step(found.constants.spec, 4))
    return doubts.rounded_away(found.constants, errors, floor)


def _over_data(squares: xr.DataArray, files: Files) -> xr.DataArray:
    return (squares.mean("state") * files["reference"]["sample_weight"]).sum("sample", skipna=False)


def _name(start: str, layers: int, particles: int) -> str:
    return f"{start}_{layers}x{particles}"
