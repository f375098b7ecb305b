"""A tile is a few vectors of real numbers in registers. Arithmetic on it writes an instruction for each.

Any operand but one may be a Python number, or a tile of one vector.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from llvmlite import ir

if TYPE_CHECKING:
    from mfnode.kernels.cpu.code import Code


def _arithmetic(instruction: str, reflected: bool = False) -> Callable[[Tile, Tile | float], Tile]:
    def operator(self: Tile, other: Tile | float) -> Tile:
        write, flags = getattr(self.code.builder, instruction), self.code.flags
        operands = (other, self) if reflected else (self, other)
        return _mapped(lambda a, b: write(a, b, flags=flags), *operands)

    return operator


def _comparison(sign: str) -> Callable[[Tile, Any], Tile]:
    def operator(self: Tile, other: Tile | float) -> Tile:
        builder = self.code.builder
        compare = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
        truth = _mapped(lambda a, b: compare(sign, a, b), self, other)
        result = _mapped(builder.select, truth, self.like(1), self.like(0))
        result.truth = truth
        return result

    return operator


class Tile:
    """Comparisons give 0 or 1."""

    def __init__(self, code: Code, vectors: Sequence[Any]) -> None:
        self.code, self.vectors = code, list(vectors)
        self.truth: Tile | None = None  # the bits of a comparison, which `where` takes as they are

    __add__, __radd__ = _arithmetic("fadd"), _arithmetic("fadd", reflected=True)
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", reflected=True)
    __mul__, __rmul__ = _arithmetic("fmul"), _arithmetic("fmul", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))  # type: ignore[assignment]

    def __neg__(self) -> Tile:
        return _mapped(self.code.builder.fneg, self)

    def __abs__(self) -> Tile:
        return intrinsic("fabs", self)

    def __getitem__(self, index: int) -> Tile:
        return self if len(self.vectors) == 1 else Tile(self.code, [self.vectors[index]])

    @property
    def is_single(self) -> bool:
        return self.code.word == 4

    def like(self, number: float) -> Tile:
        return self.code.constant(number, self.vectors[0].type.count)


def joined(tiles: Sequence[Tile]) -> Tile:
    return Tile(tiles[0].code, [vector for tile in tiles for vector in tile.vectors])


def _mapped(write: Callable[..., Any], *operands: Tile | float) -> Tile:
    first = next(operand for operand in operands if isinstance(operand, Tile))
    lists = [(each if isinstance(each, Tile) else first.like(each)).vectors for each in operands]
    count = max(map(len, lists))
    return Tile(first.code, list(map(write, *(each * (count // len(each)) for each in lists))))


def intrinsic(name: str, *operands: Tile) -> Tile:
    """One of LLVM's functions. Those that no processor has, such as `pow`, call the C library for each lane."""
    code, kind = operands[0].code, operands[0].vectors[0].type
    function = code.declared(f"llvm.{name}.v{kind.count}f{8 * code.word}", kind, [kind] * len(operands))
    return _mapped(lambda *vectors: code.builder.call(function, vectors), *operands)


def nearest(x: Tile) -> Tile:
    """The nearest whole number, and the even one at a tie."""
    return intrinsic("rint", x)


def where(condition: Tile, a: Tile | float, b: Tile | float) -> Tile:
    truth = condition.truth or (condition != 0).truth
    assert truth
    return _mapped(condition.code.builder.select, truth, a, b)


def clipped(x: Tile, low: float = -math.inf, high: float = math.inf) -> Tile:
    """A NaN stays."""
    x = x if high == math.inf else where(x > high, high, x)
    return x if low == -math.inf else where(x < low, low, x)


def polynomial(x: Tile, terms: Sequence[float]) -> Tile:
    """Horner's rule. The terms start with the constant one."""
    total = x.like(terms[-1])
    for term in reversed(terms[:-1]):
        total = total * x + term
    return total


def mended(condition: Tile, rare: Callable[[], Tile], usual: Tile) -> Tile:
    """`where(condition, rare(), usual)`, which costs little while the condition holds in no lane."""
    assert condition.truth
    builder, (anywhere, *others) = usual.code.builder, condition.truth.vectors
    for other in others:
        anywhere = builder.or_(anywhere, other)
    bits, before = builder.bitcast(anywhere, ir.IntType(anywhere.type.count)), builder.block
    with builder.if_then(builder.icmp_unsigned("!=", bits, bits.type(0)), likely=False):
        mixed, inside = where(condition, rare(), usual), builder.block

    def either(a: Any, b: Any) -> Any:
        phi = builder.phi(a.type)
        phi.add_incoming(a, before)
        phi.add_incoming(b, inside)
        return phi

    return _mapped(either, usual, mixed)


def _fraction_bits(x: Tile) -> int:
    return 23 if x.is_single else 52


def _on_bits(write: Callable[..., Any], *operands: Tile) -> Tile:
    """`write` takes the operands' bits as integers, and returns those of the result."""
    code, real = operands[0].code, operands[0].vectors[0].type
    whole, cast = ir.VectorType(ir.IntType(8 * code.word), real.count), code.builder.bitcast
    return _mapped(lambda *vectors: cast(write(*(cast(each, whole) for each in vectors)), real), *operands)


def power_of_two(k: Tile) -> Tile:
    """2^k, for whole k that makes it a normal number. Adding a large number puts k in the lowest bits."""
    fraction, bias = _fraction_bits(k), 127 if k.is_single else 1023
    return _on_bits(lambda low: k.code.builder.shl(low, low.type(fraction)), k + (2.0**fraction + bias))


def negated_if_odd(x: Tile, k: Tile) -> Tile:
    """(-1)^k x, for whole k up to a million."""
    builder, top = x.code.builder, 8 * x.code.word - 1
    lowest = k + 1.5 * 2.0 ** _fraction_bits(k)
    return _on_bits(lambda a, low: builder.xor(a, builder.shl(low, low.type(top))), x, lowest)


def exponent(x: Tile) -> Tile:
    """The whole number nearest to log2(x), for positive and normal x."""
    builder, real = x.code.builder, x.vectors[0].type

    def write(bits: Any, root: Any) -> Any:
        return builder.sitofp(builder.ashr(builder.sub(bits, root), bits.type(_fraction_bits(x))), real)

    return _on_bits(write, x, x.like(math.sqrt(0.5)))


def picked(lanes: Sequence[int], a: Tile, b: Tile | None = None) -> Tile:
    """These lanes of a, with those of b numbered after them."""
    picks = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return _mapped(lambda first, second: a.code.builder.shuffle_vector(first, second, picks), a, b or a)


def lane_sums(four: Tile) -> Tile:
    """A vector of the sums over lanes of four vectors, found by halving them all together."""
    count = four.vectors[0].type.count

    def merged(a: Tile, b: Tile, run: int) -> Tile:
        """Sums of lanes `run` apart, in runs taken from a and b by turns."""
        straight = [lane + count * bool(lane & run) for lane in range(count)]
        return picked(straight, a, b) + picked([lane ^ run for lane in straight], a, b)

    sums = merged(merged(four[0], four[1], 1), merged(four[2], four[3], 1), 2)
    while count > 4:
        count //= 2
        sums = picked(range(count), sums) + picked(range(count, 2 * count), sums)
    return sums
