"""Lemma 27: the cost of N independent draws from a control."""

from pydantic import Field

from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies.base import Files, Need, Study, optimum_of
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import Findings
from mfnode.theory.hypotheses import LEMMA_27

_ROUNDING = 1e-26  # of a squared cost in float64


class CostSampling(Study):
    """The squared error in the cost of N independent draws from the optimum. No run is trained.

    Where no optimum is found, the prior is drawn from: the lemma holds for any control.
    """

    kind: str = "cost_sampling"
    title = "N independent draws give the cost to within 1/N in mean square"
    source = "Lemma 27"
    statement = r"\mathbb{E}\,|J(\mu^N) - J(\mu)|^2 \le \frac{c}{N}"
    ours = ("The lemma leaves μ open. We take the optimum, and draw each layer independently.",)
    theorem = LEMMA_27
    draws: int = Field(256, ge=32, le=2**16)
    """The largest N. The others are it halved one to five times."""

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        optimum = optimum_of(spec, shape)
        own = {"seed": spec.seed, "replicates": spec.replicates, "network.particles": self.draws}
        return {"draws": Need("drawn_costs", optimum.spec.changed(own), {"optimum": optimum})}

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        draws = files["draws"]
        error = found.keep("error", draws["error"] ** 2, "squared cost error", particles="draws N")
        is_seen = error.mean("replicate").min() > _ROUNDING * draws.attrs["cost"] ** 2
        flat = Doubt(
            "The cost does not depend on the draws, so there is no rate. Change `problem` or its data"
        )
        finer = {"draws": 4 * self.draws}
        found.slope("error", "particles", -1, margin=0.1, finer=finer, unless=None if is_seen else flat)
        caption = "The squared error of the cost, which should fall at least as fast as the line 1/N."
        found.plot("particles", {"error": "measured"}, "squared cost error", slope=-1, caption=caption)
        found.notes.append(f"μ is {draws.attrs['control']}.")
