"""A particle's parameters by name and shape. The algorithm itself sees a flat vector [p]."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from torch import Tensor

from mfnode.errors import Misuse

MOST = 10**6
Params = int | Mapping[str, int | Sequence[int]]


@dataclass(frozen=True)
class Parameters:
    shapes: dict[str, tuple[int, ...]]
    is_named: bool

    @classmethod
    def of(cls, params: Params) -> "Parameters":
        named = params if isinstance(params, Mapping) else {"a": params}
        shapes: dict[str, Any] = {
            name: tuple(shape) if isinstance(shape, Sequence) else (shape,) for name, shape in named.items()
        }
        for name, shape in shapes.items():
            if not isinstance(name, str) or not name or "[" in name:
                raise Misuse(f"a parameter's name must be text without brackets, not {name!r}.")
            if not all(isinstance(size, Integral) and int(size) > 0 for size in shape):
                raise Misuse(
                    f"params must be a whole number, or map names to shapes such as (4,) or (), not {params!r:.80}."
                )
        if not 1 <= sum(map(math.prod, shapes.values())) <= MOST:
            raise Misuse(f"params must come to between 1 and {MOST:,} numbers.")
        whole = {name: tuple(map(int, shape)) for name, shape in shapes.items()}
        return cls(whole, is_named=isinstance(params, Mapping))

    @property
    def groups(self) -> dict[str, int]:
        return {name: math.prod(shape) for name, shape in self.shapes.items()}

    @property
    def labels(self) -> list[str]:
        """Such as u[0], w[0,1] and b. Matrices go by rows."""
        return [
            f"{name}[{','.join(map(str, index))}]" if shape else name
            for name, shape in self.shapes.items()
            for index in itertools.product(*map(range, shape))
        ]

    def named(self, a: Tensor) -> dict[str, Tensor]:
        pieces, first = {}, 0
        for name, size in self.groups.items():
            pieces[name] = a[first : first + size].reshape(self.shapes[name])
            first += size
        return pieces

    def on_flat(self, function: Callable[..., Tensor], position: int) -> Callable[..., Tensor]:
        """`function`, taking a flat particle as its argument number `position`."""
        return _OnFlat(function, self, position) if self.is_named else function


@dataclass(frozen=True)
class _OnFlat:
    """A class and not a closure, so that `torch.save` can store a flow that holds one."""

    __wrapped__: Callable[..., Tensor]
    names: Parameters
    position: int

    def __call__(self, *arguments: Tensor) -> Tensor:
        before, (a, *after) = arguments[: self.position], arguments[self.position :]
        return self.__wrapped__(*before, self.names.named(a), *after)
