from typing import Literal

from mfnode.errors import UserError
from mfnode.spec import Spec
from mfnode.spec.problem import Nodes, ProblemKeys, check_gauss_nodes
from mfnode.spec.section import Magnitude
from mfnode.spec.shape import Shape

MAX_FREQUENCY_TIMES_HORIZON = 100  # the proved L grows as exp(2 sqrt(2) w T), and its square must be finite


class Keys(ProblemKeys):
    """A scalar problem that meets Assumptions 1 and 5, with a proved L."""

    kind: Literal["bounded"]
    frequency: Magnitude = 0.25
    """w in phi = tanh(a1) cos(w x) + tanh(a2) sin(w x). Its product with `network.horizon` is at most 100."""
    nodes: Nodes = 12
    """Gauss-Legendre nodes of the `population`, at most 2,048."""

    def shape(self, spec: Spec, table: Shape | None) -> Shape:
        check_gauss_nodes(self.nodes)
        if self.frequency * spec.network.horizon > MAX_FREQUENCY_TIMES_HORIZON:
            raise UserError(
                f"problem.frequency: {self.frequency:g} times network.horizon = {spec.network.horizon:g} is above "
                f"{MAX_FREQUENCY_TIMES_HORIZON}, where the proved constants overflow. Lower one of them."
            )
        return Shape(state=1, targets=1, groups={"a": 2}, population=self.nodes)

    @property
    def about(self) -> str:
        return "A scalar problem with bounded derivatives, built so that the paper's assumptions hold and L is proved."
