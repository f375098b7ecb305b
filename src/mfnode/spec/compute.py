"""The `compute` keys."""

from typing import Literal

from pydantic import NonNegativeFloat

from mfnode.spec.section import Section


class ComputeKeys(Section):
    """Where and how a run is computed."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU when there is one."""
    dtype: Literal["float32", "float64"] = "float32"
    """Precision of training and of the stored particles."""
    kernels: Literal["auto", "torch", "triton"] = "auto"
    """`torch` takes the plain definitions, and `triton` insists on the GPU kernels."""
    save_every: NonNegativeFloat = 60.0
    """Seconds between resume points."""

    @property
    def word(self) -> int:
        """Bytes in one number."""
        return 4 if self.dtype == "float32" else 8
