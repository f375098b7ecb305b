from typing import Literal

from pydantic import Field

from mfnode.spec import Spec
from mfnode.spec.problem import ProblemKeys
from mfnode.spec.shape import Shape


class Keys(ProblemKeys):
    """Chizat's ResNet: phi = v tanh(u . x / D) and g = |x - zeta|^2 / (2 D), on standard Gaussian xi and zeta."""

    kind: Literal["chizat"]
    dim: int = Field(10, ge=1, le=256)
    """D."""

    has_population = False

    def shape(self, spec: Spec, table: Shape | None) -> Shape:
        return Shape(state=self.dim, targets=self.dim, groups={"u": self.dim, "v": self.dim}, population=None)
