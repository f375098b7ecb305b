from typing import Literal

from pydantic import Field

from mfnode.problems.ridge import RidgeFamily
from mfnode.spec import Spec
from mfnode.spec.problem import Nodes, check_gauss_nodes
from mfnode.spec.shape import Shape


class Keys(RidgeFamily):
    """Example 2, on the built-in law or on the table in `data.file`."""

    kind: Literal["regression"]
    dim: int = Field(2, ge=1, le=256)
    """d of the built-in law."""
    nodes: Nodes | None = None
    """Size of the `population`. Default: 12 Gauss-Legendre nodes (at most 2,048) at d = 1, else 1,024 Sobol points."""

    def shape(self, spec: Spec, table: Shape | None) -> Shape:
        nodes = self.nodes or (12 if self.dim == 1 else 1024)
        if self.dim == 1 and table is None:
            check_gauss_nodes(nodes)
        return self.with_groups(table or Shape(self.dim + self.extra_states, self.dim, {}, nodes))

    @property
    def about(self) -> str:
        return "The paper's Example 2: a network that learns a function from noisy samples."
