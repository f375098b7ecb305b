"""A published figure: Chizat's fit to the output's error, in his own setting."""

import json
from typing import Any

import numpy as np
import xarray as xr
from pydantic import Field

from mfnode.errors import UserError
from mfnode.measures import estimates
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies.base import Files, Need, Sizes
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import Findings
from mfnode.studies.width import STARTS, TITLES, Width
from mfnode.theory.hypotheses import PROVED, Theorem, observed

DIM = 10
SETTING: dict[str, dict[str, Any]] = {
    "problem": {"kind": "chizat", "dim": DIM},
    "data": {"samples": 10},
    "prior": {"kappa": 1 / DIM, "mean": 0, "factory": None},
    "init": {"shift": 0, "scale": 1},
    "network": {"horizon": 1, "integrator": "euler"},
    "training": {
        "sigma": 0,
        "sigma_start": None,
        "step": DIM,
        "time": 100 * DIM,
        "scheme": "euler_maruyama",
        "step_decay": 0,
        "minibatch": None,
    },
}
IN_DEPTH, IN_WIDTH = 0.15, 0.22  # his constants
TOLERANCE, LEAST_LAYERS = 0.25, 12
_HIS_FIT = Theorem("Chizat (2025)", (observed("the setting is his", PROVED),))


class Chizat(Width):
    """Chizat's ResNet is trained on ten Gaussian inputs and labels in ten dimensions, by 100 steps of gradient
    descent. The root mean square error of its output, against a much deeper and wider network, is set beside the law
    that he fitted. Each replicate has its own data, and nothing is fitted here."""

    kind: str = "chizat"
    title = "A published law for the output's error is reproduced, with its constants"
    statement = r"\mathrm{RMS\ error} \approx \frac{0.15}{n} + 0.22 \sqrt{\frac{D}{n N_2}}"
    ours = (
        "The law is an empirical fit, from Chizat, The Hidden Width of Deep ResNets (arXiv:2509.10167).",
        f"We ask for it within {TOLERANCE:.0%} at every size with at least {LEAST_LAYERS} layers.",
        "He draws each layer independently. The paper's shared start is shown beside that.",
    )

    layers: Sizes = (3, 6, 12, 24, 48)
    """n."""
    particles: Sizes = (1, 4, 8)
    """N2."""
    networks: int = Field(1, ge=1, le=1024)
    """Networks of each size that are trained on each replicate's data."""

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        given = spec.resolved()
        wrong = [
            f"{section}.{key} to {json.dumps(value)}"
            for section, values in SETTING.items()
            for key, value in values.items()
            if given[section].get(key) != value
        ]
        if wrong:
            raise UserError(f"his law is for one setting. Use the study `width`, or set {', '.join(wrong)}.")
        if self.layers[-1] < LEAST_LAYERS:
            raise UserError(f"layers: the law is tested from {LEAST_LAYERS} layers on. Add a deeper level.")
        return super().needs(spec, shape)

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        self.keep_errors(spec, files, found)
        layers, particles = found.arrays["layers"], found.arrays["particles"]
        law = IN_DEPTH / layers + IN_WIDTH * np.sqrt(DIM / (layers * particles))
        found.keep("law", law, "Chizat's law")
        for start in STARTS:
            rms = found.arrays[f"error_{start}"] ** 0.5
            found.keep(f"rms_{start}", rms, f"RMS error from {start} starts")
        ratio = found.keep("ratio", found.arrays["rms_independent"] / law, "RMS error over Chizat's law")
        self._hold_to_the_law(ratio, found)
        captions = {
            "independent": "His experiment, beside his law with its published constants.",
            "shared": "From the paper's start, the same draws in every layer, depth does not stand in for width.",
        }
        for start, caption in captions.items():
            self._gain_from_depth(start, found)
            curves, title = {f"rms_{start}": "measured", "law": "Chizat's law"}, TITLES[start]
            found.plot("layers", curves, "RMS error", title=title, caption=caption, roles={"law": "exact"})
        caption = f"From {LEAST_LAYERS} layers on, each point should lie within {TOLERANCE:.0%} of 1."
        found.plot("layers", {"ratio": "independent"}, "error over the law", "logx", caption=caption)

    def _hold_to_the_law(self, ratio: xr.DataArray, found: Findings) -> None:
        deep = ratio.sel(layers=slice(LEAST_LAYERS, None))
        gap = estimates.jackknife(lambda means: np.abs(means - 1).max((-2, -1)), deep)
        found.bound(
            "largest relative gap",
            f"RMS error from Chizat's law, over {deep[0].size} sizes with at least {LEAST_LAYERS} layers",
            gap,
            TOLERANCE,
            recipe=f"abs(ds['ratio'].sel(layers=slice({LEAST_LAYERS}, None)).mean('replicate') - 1).max()",
            theorem=_HIS_FIT,
            tests="learning",
            unless=None if np.isfinite(deep).all() else Doubt("Training diverged"),
            ours=True,
            array="ratio",
        )

    def _gain_from_depth(self, start: str, found: Findings) -> None:
        ends = [min(n for n in self.layers if n >= LEAST_LAYERS), self.layers[-1]]
        name = f"rms_{start}"
        shallow, deep = (found.arrays[name].sel(layers=n).mean("particles") for n in ends)
        means = [f"ds[{name!r}].sel(layers={n}).mean()" for n in ends]
        of = f"RMS error from {start} starts, at {ends[1]} layers over that at {ends[0]}"
        found.row("ratio", of, estimates.ratio(deep, shallow), recipe=f"{means[1]} / {means[0]}", array=name)
