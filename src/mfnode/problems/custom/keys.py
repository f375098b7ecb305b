from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from mfnode.spec import Spec
from mfnode.spec.held import TextOrObject, is_held
from mfnode.spec.problem import Nodes, ProblemKeys
from mfnode.spec.section import is_code, wrong

NODES = 1024  # of the fixed sample, where a population is needed and none is given


class Keys(ProblemKeys):
    """Your own phi, and optionally f, g, U and data."""

    kind: Literal["custom"]
    factory: TextOrObject = "my_problem.py:build"
    """`file.py:name` of a function that returns an `mfnode.Problem`. In Python, `problem` may be the object."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for that function."""
    files: tuple[str, ...] = ()
    """Further files whose content counts in the cache key, so that any edit to one retrains."""
    nodes: Nodes | None = None
    """Without a `population`, a fixed sample of this size is the law. Default: 1,024, where one is needed."""

    takes_table = True
    code_keys = ("factory",)
    has_own_model = True

    @model_validator(mode="after")
    def _factory(self) -> Self:
        if not is_code(self.factory) and not is_held(self.factory):
            raise wrong("factory", "must name a file and a function in it, as in my_problem.py:build.")
        if self.arguments and is_held(self.factory):
            raise wrong(
                "arguments", "are for a function in a file. Remove them, or name one in problem.factory."
            )
        return self

    def fixed_nodes(self, spec: Spec) -> int | None:
        """The size of the sample that defines the law, if the problem has no population."""
        is_asked = "population" in (spec.data.samples, spec.data.holdout)
        return self.nodes or (NODES if is_asked else None)

    @property
    def about(self) -> str:
        return (
            "Your own problem." if is_held(self.factory) else f"Your own problem, {Path(self.factory).name}."
        )
