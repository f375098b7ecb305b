from typing import Literal

from pydantic import Field, PositiveInt

from mfnode.errors import UserError
from mfnode.problems.interpolation import gaps
from mfnode.problems.ridge import RidgeFamily
from mfnode.spec import Spec
from mfnode.spec.problem import Matrix
from mfnode.spec.shape import Shape


class Keys(RidgeFamily):
    """Example 3, on built-in paths or on the series in `data.file`. Each layer is one cell of time, or one row."""

    kind: Literal["interpolation"]
    input: Literal["causal", "offline"] = "causal"
    """`causal` sees the latest observation. `offline` also sees the next, as the paper's example does."""
    hidden: float = Field(0.6, ge=0, lt=1)
    """Share of the cells whose observation is hidden from the network."""
    gap_lengths: tuple[PositiveInt, ...] = Field((1,), min_length=1, max_length=1000)
    """For a table: lengths, in rows, to draw each hidden run from. `fit` takes those of the table's own gaps."""
    readout: Matrix | None = None
    """L, with a row for each channel and a column for each state. Default: the first components."""

    predicts = "paths"
    has_population = False

    def matrix(self, channels: int) -> Matrix:
        state = range(channels + self.extra_states)
        return self.readout or tuple(tuple(float(i == j) for j in state) for i in range(channels))

    def shape(self, spec: Spec, table: Shape | None) -> Shape:
        channels = max(1, len(spec.data.targets))
        state, inputs = channels + self.extra_states, gaps.inputs(channels, self.input == "causal")
        if [len(row) for row in self.matrix(channels)] != [state] * channels:
            raise UserError(
                f"problem.readout: must have {channels} rows of {state} entries, channels by states."
            )
        return self.with_groups(table or Shape(state, spec.network.layers * (inputs + 2), {}, None), inputs)
