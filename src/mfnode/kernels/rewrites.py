"""How torch's operations come down to those of a formula. torch's own decompositions cover the rest."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, where

# These use only the shape of their first argument.
SHAPED_LIKE = {f"{word}_like" for word in ("empty", "zeros", "ones", "full")} | {
    f"new_{word}" for word in ("empty", "empty_strided", "zeros", "ones", "full")
}
# These copy the argument at this position, perhaps to another dtype.
COPIES = {"clone": 0, "_to_copy": 0, "convert_element_type": 0, "copy": 1}
# These are affine in their first argument and their real ones, so running them on unit vectors describes them.
LINEAR = {
    *("sum", "mean", "cumsum", "trace", "cat", "stack", "flip", "roll", "repeat", "tril", "triu"),
    *("index", "index_select", "gather", "index_put", "index_add", "scatter_add", "constant_pad_nd"),
    *("select_backward", "slice_backward", "diagonal_backward", "diag_embed", "as_strided_scatter"),
}


def _power(x: Any, y: Any) -> Any:
    """Small whole and half powers by products."""
    if isinstance(y, Tensor) or abs(y) > 16 or 2 * y % 1:
        return NotImplemented
    if y <= 1:
        return _power(x, -y).reciprocal() if y < 0 else x if y == 1 else x.sqrt() if y else torch.ones_like(x)
    half = _power(x, y // 2)
    return x * _power(x, y - 1) if y % 2 else half * half


def _folded(pair: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """The reduction that combines entries two at a time."""

    def fold(x: Tensor, dims: Any = (), keepdim: bool = False, **_: Any) -> Tensor:
        for dim in [dims] if isinstance(dims, int) else dims or range(x.ndim):
            x = reduce(pair, x.split(1, dim))
        return x

    return fold


def _variance(x: Tensor, dims: Any = None, correction: float | None = 1, **_: Any) -> Tensor:
    squares = (x - x.mean(dims, keepdim=True)).square().sum(dims)
    return squares / (x.numel() / squares.numel() - (1 if correction is None else correction))


def _product(a: Tensor, b: Tensor) -> Tensor:
    return (a[..., None] * b[..., None, :, :]).sum(-2)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return where(x * beta > threshold, x, (x * beta).exp().log1p() / beta)


def _softplus_backward(gradient: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    grown = (x * beta).exp()
    return where(x * beta > threshold, gradient, gradient * grown / (grown + 1))


# A rewrite gives the entries of the result in order, in any shape.
REWRITES: dict[str, Callable[..., Any]] = {
    "pow": _power,
    "reciprocal": lambda x: torch.ones_like(x) / x,
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "sigmoid": lambda x: (1 + (-x).exp()).reciprocal(),
    # torch's own decompositions of the next eight would take up to a second to import.
    "addmm": lambda c, a, b, **scales: NotImplemented if scales else _product(a, b) + c,
    "relu": lambda x: where(x <= 0, 0, x),
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "rsub": lambda x, y, alpha=1: -x * alpha + y,
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "sigmoid_backward": lambda gradient, y: gradient * ((1 - y) * y),
    "threshold_backward": lambda gradient, x, threshold: where(x <= threshold, 0, gradient),
    "tan": lambda x: x.sin() / x.cos(),
    "sinh": lambda x: (x.expm1() - (-x).expm1()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "floor": lambda x: where(x.round() > x, x.round() - 1, x.round()),
    "ceil": lambda x: -(-x).floor(),
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "maximum": lambda a, b: where(b != b, b, where(a < b, b, a)),
    "minimum": lambda a, b: where(b != b, b, where(a > b, b, a)),
    "logical_not": lambda x: x == 0,
    "logical_and": lambda a, b: where(a != 0, b != 0, False),
    "logical_or": lambda a, b: where(a != 0, True, b != 0),
    "bitwise_not": lambda x: x == 0 if x.dtype == torch.bool else NotImplemented,
    "bitwise_and": lambda a, b: a.logical_and(b) if a.dtype == b.dtype == torch.bool else NotImplemented,
    "bitwise_or": lambda a, b: a.logical_or(b) if a.dtype == b.dtype == torch.bool else NotImplemented,
    "amax": _folded(torch.maximum),
    "amin": _folded(torch.minimum),
    "max": lambda x, *more: NotImplemented if more else x.amax(),
    "min": lambda x, *more: NotImplemented if more else x.amin(),
    "var": _variance,
    "mm": _product,
    "bmm": _product,
    "mv": lambda a, b: (a * b).sum(-1),
    "dot": lambda a, b: (a * b).sum(),
}
