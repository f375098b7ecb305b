"""Remark 22: Picard's iteration on flows of measures converges."""

import math

import numpy as np
import xarray as xr

from mfnode.measures import estimates
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts
from mfnode.studies.base import Files, Need, Study, lean
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import Findings
from mfnode.theory import hypotheses


class Picard(Study):
    """The largest squared distance, over training, from each of four Picard iterates to the particle system."""

    kind: str = "picard"
    title = "Picard's iteration converges"
    source = "Remark 22"
    statement = (
        r"\sup_{s \le S} \mathcal{W}_2^T(\Psi^k \mu_s, \Psi^k \nu_s)^2 \le e^{-2 \lambda S} "
        r"\left(\frac{L T}{2}\right)^k \frac{S^k}{k!}\, \sup_{s \le S} \mathcal{W}_2^T(\mu_s, \nu_s)^2"
    )
    where = (
        "Here Ψ takes a flow of controls to the law of a particle that is trained in its field, and k "
        "counts how often it is applied."
    )
    corrections = (
        "The factor exp(−2λS) in the bound of Remark 22 does not follow from inequality (34), and would make "
        "the error vanish as S grows. We test the bound without it, which (34) gives for λ > 0.",
    )
    ours = (
        "(34) also gives a geometric bound, (LT/4λ)ᵏ at any S. We test that where S is so long that the "
        "factorial one says nothing of four iterates.",
        "Distances are between coupled particles, which is what the proof bounds.",
    )
    theorem = hypotheses.REMARK_22

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        return {"iterates": Need("picard", lean(spec, {"network.blocks": 1}))}

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        constants, iterates = found.constants, files["iterates"]
        error = found.keep(
            "error", iterates["error"], "largest squared error over s", iterate="Picard iterate"
        )
        k, first = error["iterate"], error.isel(iterate=0, drop=True)
        reach = constants.lipschitz * spec.network.horizon
        factorials = k.copy(data=[math.factorial(each) for each in k.values])
        factors = {"factorial": (reach * spec.training.time / 2) ** k / factorials}
        if constants.picard > 0:
            factors["geometric"] = (reach / (4 * constants.picard)) ** k
        for name, factor in factors.items():
            found.keep(name, factor * first.mean(), f"the {name} bound")
        found.plot(
            "iterate",
            found.curves(error="measured", factorial="factorial bound", geometric="geometric bound (ours)"),
            "squared error",
            "logy",
            caption="The error of each iterate, beside its bounds. Iterate 0 stays at the start.",
            roles=dict.fromkeys(factors, "bound"),
        )
        # Both bounds are on one measurement, so only the first that says something gets a verdict.
        useful = [name for name, factor in factors.items() if factor[-1] < 1]
        if useful:
            in_double = constants.of(spec.changed({"compute.dtype": "float64"}))  # as the iterates are
            floor = doubts.rounding_floor(in_double, float(iterates["size"]), spec.training.step)
            _test(useful[0], error, floor, found)
            return
        steps = max(1, math.floor(2 / reach / spec.training.step))
        shorter = {"training.time": float(f"{steps * spec.training.step:.12g}")}
        doubt = Doubt("Neither bound is under 1 for four iterates", shorter)
        found.untested("worst ratio", "an iterate's error to the factorial bound", doubt, 1.0, "<=")


def _test(name: str, error: xr.DataArray, floor: float, found: Findings) -> None:
    """The worst iterate among those whose bound is above the rounding floor."""
    bound = found.arrays[name]
    ratio = (error / bound).isel(iterate=slice(1, None))
    is_clear = (bound > floor).to_numpy()[1:]
    worst = int(np.argmax(np.where(is_clear, ratio.mean("replicate"), -1)))
    first = error.isel(iterate=0)
    estimate = estimates.ratio(ratio.isel(iterate=worst) * first.mean(), first)
    found.bound(
        "worst ratio",
        f"an iterate's error to the {name} bound",
        estimate,
        1.0,
        f"(ds['error'].mean('replicate') / ds[{name!r}])[{worst + 1}]",
        array="error",
        ours=name == "geometric",
        unless=None if is_clear.any() else doubts.too_early(found.constants, 3, "The particles hardly move"),
        if_missed=doubts.long_step(found.constants),
    )
