from typing import Literal, Self

from pydantic import NonNegativeFloat, model_validator

from mfnode.spec import Spec
from mfnode.spec.problem import Matrix, ProblemKeys
from mfnode.spec.section import wrong
from mfnode.spec.shape import Shape


class Keys(ProblemKeys):
    """phi = A x + B a, f = r |a|^2 and g = |x - zeta|^2, which can be solved by hand."""

    kind: Literal["linear_quadratic"]
    A: Matrix = ((0, 1), (-1, -0.5))
    """d by d."""
    B: Matrix = ((1, 0), (0.5, 1))
    """d by p."""
    r: NonNegativeFloat = 0.1
    """Weight of the running cost."""
    xi_mean: tuple[float, ...] = (1, -1)
    """Mean of the Gaussian initial state."""
    xi_std: NonNegativeFloat = 0.5
    """Its standard deviation."""
    zeta_mean: tuple[float, ...] = (-1, 2)
    """Mean of the Gaussian target."""
    zeta_std: NonNegativeFloat = 0.3
    """Its standard deviation."""

    @model_validator(mode="after")
    def _shapes(self) -> Self:
        d = len(self.A)
        if {len(row) for row in self.A} != {d}:
            raise wrong("A", "must be a square matrix, written as a list of rows.")
        if len(self.B) != d or len({len(row) for row in self.B}) != 1 or not self.B[0]:
            raise wrong("B", f"must have {d} rows of equal length, since A is {d} by {d}.")
        for key in ("xi_mean", "zeta_mean"):
            if len(getattr(self, key)) != d:
                raise wrong(key, f"must have {d} entries, since A is {d} by {d}.")
        return self

    def shape(self, spec: Spec, table: Shape | None) -> Shape:
        d = len(self.A)
        return Shape(state=d, targets=d, groups={"a": len(self.B[0])}, population=4 * d)

    @property
    def about(self) -> str:
        return "A linear ODE with quadratic costs, whose optimum and errors are known in closed form."
