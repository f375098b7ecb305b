"""Whether a field's velocity depends on zeta."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from mfnode.dynamics.fields import Field
from mfnode.dynamics.pointwise import Pointwise


class _ReadDetector(TorchFunctionMode):
    """Set `is_read` if an operation computes from the values of `tensor`, or of a copy or view of it."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self.is_read, self._aliases = False, [tensor]

    def __torch_function__(self, function: Callable, _: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **kwargs or {}), function.__name__
        operands = tree_leaves((args, kwargs))
        positions = [at for at, leaf in enumerate(operands) if any(leaf is alias for alias in self._aliases)]
        if positions == [0] and name in ("clone", "__getitem__"):
            self._aliases.append(result)
        elif positions == [0] and (name.startswith("new_") or name.endswith("_like")):
            pass  # these use only its shape and dtype
        elif positions and (name == "__setitem__" or any(map(torch.is_tensor, tree_leaves(result)))):
            self.is_read = True
        return result


def reads_zeta(field: Field, theta: Tensor, dim: int, targets: int) -> bool:
    """Return whether phi reads zeta [targets], for states [dim] and particles like `theta` [n, N2, p] on the CPU."""
    rng = np.random.default_rng(0)

    def draw_normal(*shape: int) -> Tensor:
        return torch.from_numpy(rng.standard_normal(shape)).to(theta.dtype)

    x, zeta, offset = (
        draw_normal(64, 1, dim),
        draw_normal(64, 1, targets),
        draw_normal(64, 1, theta.shape[-1]),
    )
    t, cloud = x.new_ones(()), theta[0, :1] + offset / 8  # off any start at which phi vanishes
    if isinstance(field, Pointwise):  # trial points would miss a dependence that is confined to a region
        one_zeta = zeta[0, 0]
        with _ReadDetector(one_zeta) as detector:
            velocity = field.phi(t, x[0, 0], cloud[0, 0], one_zeta)
            velocity.neg()  # phi may return zeta itself
        if detector.is_read:
            return True
    at_zero, *others = (field.mean(t, x, cloud, None, zeta * size)[0] for size in (0, 1, 1e6))
    return not all(torch.allclose(at_zero, other, 0, 0, equal_nan=True) for other in others)
