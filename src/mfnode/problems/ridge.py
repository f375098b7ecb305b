"""The keys and the shape that the networks of Examples 2 and 3 share."""

from dataclasses import replace

from pydantic import Field, field_validator

from mfnode.spec.problem import ProblemKeys
from mfnode.spec.section import is_code
from mfnode.spec.shape import Shape

ACTIVATIONS = ("tanh", "sigmoid", "softplus")


class RidgeFamily(ProblemKeys):
    bias: bool = True
    """Whether the activation's argument has a bias b."""
    activation: str = "tanh"
    """`tanh`, `sigmoid`, `softplus`, or `file.py:name` for an entrywise torch function of your own."""
    extra_states: int = Field(0, ge=0, le=256)
    """State components that start at zero and are not read out."""

    takes_table = True
    code_keys = ("activation",)

    @field_validator("activation")
    @classmethod
    def _activation(cls, name: str) -> str:
        if name not in ACTIVATIONS and not is_code(name):
            raise ValueError(f"should be {', '.join(ACTIVATIONS)} or file.py:name")
        return name

    def with_groups(self, data: Shape, inputs: int = 0) -> Shape:
        """The shape of some data, with the parameters of a network on them that reads `inputs` of zeta."""
        d = data.state
        groups = {"a1": d, "a2": d * d, "a3": d * inputs, "b": d if self.bias else 0}
        return replace(data, groups={name: size for name, size in groups.items() if size})
