"""Lemma 21: the second moment stays bounded in training time."""

import xarray as xr
from pydantic import Field

from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts
from mfnode.studies.base import Files, Need, Study, fractions, lean, second_moment
from mfnode.studies.findings import Findings
from mfnode.theory import hypotheses


class Moments(Study):
    """The particles' second moment out to 8 S, from a start that is wider than the prior."""

    kind: str = "moments"
    title = "The particles' second moment stays bounded"
    source = "Lemma 21"
    statement = (
        r"\int_0^T \mathbb{E}\,|\theta_{s,t}|^2\, dt \le e^{(K - \sigma^2 \kappa / 2) s} \int_0^T "
        r"\mathbb{E}\,|\theta^0_t|^2\, dt + \int_0^s e^{(K - \sigma^2 \kappa / 2)(s - v)} \left(\sigma^2 T + "
        r"\frac{\sigma^2 T}{4 \kappa} |\nabla U(0)|^2 + K\right) dv"
    )
    where = "Here θ⁰ is the start, and K is a constant that depends on the problem."
    ours = (
        "The bound is uniform in s only if σ²κ/2 > K. The lemma does not give K, and we take L(1 + T), which "
        "follows from Lemma 20.",
    )
    corrections = (
        "Lemma 21's bound (32) lacks a term in σ²p, so we test that the moment stays level, and no constant.",
    )
    theorem = hypotheses.LEMMA_21
    width: float = Field(3, gt=1, le=10**6)
    """Of the start, as a multiple of the prior's."""

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        end = 8 * spec.training.time
        times = fractions(spec, 4) + fractions(spec, 8, end)
        return {"run": Need("run", lean(spec, {"training.time": end, "init.scale": self.width}, times))}

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        constants, time = found.constants, spec.training.time
        moment = found.keep("moment", second_moment(files["run"]), "second moment", s="training time s")
        late = moment.sel(s=slice(time, None)).rename(s="late")
        found.keep("late_moment", late, "second moment", late="training time, from S to 8 S")
        caption = "The second moment from a wide start. The test is that it stays level from S on."
        found.plot("s", {"moment": "particles"}, "second moment", "linear", caption=caption)
        if not spec.training.sigma:
            doubt = doubts.weak_prior(
                constants, "Without noise the prior has no pull, and the bound grows with s"
            )
            found.untested(
                "growth exponent", "second moment against training time", doubt, 0, "<=", ours=True
            )
            return
        relaxations, early = (
            time / doubts.relaxation_time(constants),
            doubts.too_early(constants, doubts.RELAXATIONS),
        )
        found.growth(
            "late_moment",
            "late",
            ours=True,
            unless=None if relaxations >= 1.5 or _has_settled(moment, time) else early,
            if_missed=early if relaxations < doubts.RELAXATIONS else doubts.long_step(constants),
        )


def _has_settled(moment: xr.DataArray, time: float) -> bool:
    """Whether the moment has halved by `time`, and then changes by under a tenth of its fall."""
    start, then, end = moment.mean("replicate").sel(s=[0, time, 8 * time], method="nearest").to_numpy()
    return bool(then < start / 2 and abs(then - end) < (start - end) / 10)
