"""A field's sweeps as Triton kernels, which never store the samples x particles activations.

`units` traces a field, `walk` and `source` write its kernels, `tiles` shapes them, `launch` starts them, `sweeps`
makes them functions of tensors, and `trial` compares them with torch. Triton is imported only when it is needed.
"""

import logging
import os

import torch

from mfnode.dynamics.backend import Backend
from mfnode.dynamics.fields import Field
from mfnode.dynamics.pointwise import Pointwise
from mfnode.dynamics.ridge import Ridge
from mfnode.errors import UserError
from mfnode.kernels.choice import Signature
from mfnode.kernels.formula import NotAFormula

log = logging.getLogger("mfnode")

# The most inputs of a ridge unit. Wider, a thread shares no load among rows, and matrix products do.
WIDEST = {torch.float32: 32, torch.float64: 24}
# The most parameters and state components of a user's phi. More spill, and take minutes to compile.
LARGEST = 80


def is_interpreted() -> bool:
    """Whether Triton runs kernels in its interpreter, which is the only way on a CPU."""
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def backend(field: Field, signature: Signature, insist: bool) -> Backend | None:
    """The field's Triton kernels, or None for plain torch. With `insist`, having none is an error."""
    if not insist and not gains_from_fusing(field, signature):
        return None
    try:
        from mfnode.kernels.gpu.fused import Fused

        return Fused(field, signature)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a fault in the user's code itself is raised again by `mean`
        reason = reason_for(error)
    if insist:
        raise UserError(f"compute.kernels: is triton, but {reason}. Set it to auto to train without them.")
    log.warning("Training on plain torch, without the GPU kernels: %s.", reason)
    return None


def gains_from_fusing(field: Field, signature: Signature) -> bool:
    """A field that separates, as those of `bounded` and `linear_quadratic` do, has no activations to store."""
    if isinstance(field, Ridge):
        return field.dim + field.inputs <= WIDEST[signature.dtype]
    return isinstance(field, Pointwise) and signature.params + signature.state <= LARGEST


def reason_for(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, NotAFormula):
        return f"the field has no kernel, as {error}"
    if isinstance(error, ModuleNotFoundError) and error.name == "triton":
        return "Triton is not installed (pip install triton)"
    lines = str(error).strip().splitlines() or [""]
    return f"making the kernels raised {type(error).__name__}: {lines[-1].strip():.300}"
