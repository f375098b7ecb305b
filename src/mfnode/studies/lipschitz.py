"""Lemmas 20 and 26: the Lipschitz constants, the bound on J's derivatives, and what follows from L."""

import math

import xarray as xr

from mfnode.measures.estimates import Estimate
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies.base import Files, Need, Study, constants_of
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import About, Findings
from mfnode.theory import hypotheses


class Lipschitz(Study):
    """The largest Lipschitz ratios seen in a short run, against any proved ones, and the size of the cost's
    first two derivatives in the control as the points at which they are taken spread out.
    """

    kind: str = "lipschitz"
    title = "The drift and the cost are Lipschitz in the control, and the cost's derivatives are bounded"
    source = "Lemmas 20 and 26"
    statement = (
        r"|\nabla_a \mathbf{h}_t(a, \mu) - \nabla_a \mathbf{h}_t(a', \mu')| \le L\,(|a - a'| + "
        r"\mathcal{W}_1^T(\mu, \mu')), \qquad |J(\mu) - J(\mu')| \le L_1\, \mathcal{W}_1^T(\mu, \mu'), \qquad "
        r"\mathbb{E} \sup_\nu \left|\int \frac{\delta J}{\delta \nu}(\eta_t)\, dt\right|^2 + \mathbb{E} "
        r"\sup_\nu \left|\iint \frac{\delta^2 J}{\delta \nu^2}(\eta_t, \eta'_{t'})\, dt\, dt'\right|^2 \le L_2"
    )
    where = (
        "Here L₁ and L₂ are constants, δJ/δν is the cost's derivative in the control, and η and η′ are any "
        "random parameters with a finite second moment."
    )
    ours = (
        "The lemmas give no values. The proved L and L₁ of the bounded problem are ours.",
        "L₂ is claimed for every η, so we test that it does not grow with the spread of η. The supremum is "
        "over three controls of a short run.",
    )
    theorem = hypotheses.LEMMA_20
    least_replicates = 1

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        return {"derivatives": Need("derivatives", constants_of(spec).spec)}

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        file, constants = files["constants"], found.constants
        for name, symbol, theorem, sampled, proved in (
            ("L", "L", hypotheses.LEMMA_20, constants.sampled, constants.proved),
            ("L1", "L₁", hypotheses.LEMMA_26, float(file["L1_sampled"]), float(file["L1_proved"])),
        ):
            about: About = {"theorem": theorem, "array": name, "ours": True}
            if math.isnan(proved):
                found.value(name, "sampled maximum", symbol, sampled, **about)
            else:
                found.keep(name, xr.DataArray(sampled), f"sampled maximum: {symbol}")
                found.bound("sampled maximum", symbol, Estimate(sampled), proved, f"ds[{name!r}]", **about)
        for name, of in (
            ("L_in_a", "L, as the parameter moves"),
            ("L_in_measure", "L, as the control moves"),
        ):
            found.value(name, "sampled maximum", of, float(file[name]))
        _derivatives(files["derivatives"], found)
        for name, theorem in (
            ("contraction", hypotheses.THEOREM_6),
            ("chaos", hypotheses.THEOREM_7),
            ("picard", hypotheses.REMARK_22),
        ):
            found.value(f"lambda_{name}", "lambda", theorem.source, getattr(constants, name), theorem=theorem)
        longest = constants.longest_step
        found.value("longest_step", "largest step", "condition (21)", longest, theorem=hypotheses.THEOREM_8)
        found.notes.append("A sampled constant is a lower estimate: it can refute σ²κ > 4L, never prove it.")


def _derivatives(file: xr.Dataset, found: Findings) -> None:
    spread = {"spread": "standard deviation of η"}
    first = found.keep("first", file["first"] ** 2, "squared first derivative of the cost", **spread)
    second = found.keep("second", file["second"] ** 2, "squared second derivative of the cost")
    total = found.keep("derivatives", first + second, "squared first and second derivatives of the cost")
    doubt = None
    if not (total.mean("replicate", skipna=False) > 0).all() or not (total < math.inf).all():
        doubt = Doubt("The derivatives vanish or overflow far from the prior. Change `problem`")
    found.growth("derivatives", "spread", theorem=hypotheses.LEMMA_26, unless=doubt)
    found.plot(
        "spread",
        {"first": "first", "second": "second"},
        "squared derivative of the cost",
        caption="The cost's derivatives in the control, at points η that lie ever further out. They stay level "
        "only if the field and the running cost are bounded in the parameters.",
    )
