"""Theorem 8: the error of scheme (20) against its largest step."""

from pydantic import Field

from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import ladders
from mfnode.studies.base import Files, Need, Steps, Study, lean
from mfnode.studies.findings import Findings
from mfnode.theory import hypotheses


class StepSize(Study):
    """The squared distance from each particle to its twin trained with much shorter steps on the same noise."""

    kind: str = "step_size"
    title = "The squared error of the training steps falls at least as h"
    source = "Theorem 8"
    statement = (
        r"\mathbb{E} \int_0^T |\theta^i_{s_l,t} - \tilde\theta^i_{s_l,t}|^2\, dt \le c\, \max_{l' \le l}\, "
        r"(s_{l'} - s_{l'-1}) \left(1 + \max_{s \le s_l} \int_0^T \mathbb{E}\,|\theta^i_{s,t}|^2\, dt\right)"
    )
    ours = (
        "The theorem asks for steps whose squares have a finite sum. A finite run of constant steps is the "
        "start of such a sequence, so we count it as one.",
    )
    corrections = (
        "Condition (21) does not ensure that the scheme is stable, which also needs h < 4 / (σ²κ).",
    )
    theorem = hypotheses.THEOREM_8
    levels: Steps | None = None
    """h. Default: `training.step` and its first three halvings. `training.step_decay` and `training.minibatch`
    apply to the levels, and not to the reference."""
    refinement: int = Field(16, ge=2)
    """How many times finer the reference's step is than the finest level."""

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        return ladders.steps(lean(spec), self.levels, self.refinement).needs()

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        ladder = ladders.steps(lean(spec), self.levels, self.refinement)
        ladder.parameter_error(files, found)
        curves = found.curves(error="coupled", error_exact="exact")
        caption = "The coupled error against the longest step. The theorem promises a slope of at least 1."
        ladder.plot(found, curves, "squared error", caption, error_exact="exact")
        if not spec.training.minibatch and spec.training.scheme == "euler_maruyama":
            found.notes.append(
                "The noise is additive, so with full batches the scheme has strong order 1, and a "
                "squared error slope 2."
            )
