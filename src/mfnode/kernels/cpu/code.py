"""Python that writes a program as it runs: whole numbers, arrays, loops and calls.

`for i in code.loop(n)` runs its body once, and so writes a loop. `for i in range(n)` unrolls one.
Nothing is reassociated, so sums keep their written order. Indices are not checked.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from mfnode.kernels.cpu.tiles import Tile, picked

I64 = ir.IntType(64)
_CACHE_LINE = 64
_SHORT_RUN = 4  # numbers


def _operator(instruction: str, idle: int | None = None) -> Callable[[Int, Index], Int]:
    def operator(self: Int, other: Index) -> Int:
        if isinstance(other, int) and other == idle:
            return self
        return Int(self.code, getattr(self.code.builder, instruction)(self.value, self.operand(other)))

    return operator


class Int:
    """A 64-bit whole number, or a vector of them. Comparisons give conditions for `Code.when`."""

    def __init__(self, code: Code, value: Any) -> None:
        self.code, self.value = code, value

    __add__ = __radd__ = _operator("add", idle=0)
    __mul__ = __rmul__ = _operator("mul", idle=1)
    __sub__, __rshift__ = _operator("sub", idle=0), _operator("ashr")
    __floordiv__, __mod__ = _operator("udiv", idle=1), _operator("urem")  # neither operand is negative
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")

    def __lt__(self, other: Index) -> Any:
        return self.code.builder.icmp_signed("<", self.value, self.operand(other))

    def __gt__(self, other: Index) -> Any:
        return self.code.builder.icmp_signed(">", self.value, self.operand(other))

    def operand(self, other: Index) -> Any:
        return other.value if isinstance(other, Int) else self.value.type(other)

    def at_most(self, other: Index) -> Int:
        return Int(self.code, self.code.builder.select(self < other, self.value, self.operand(other)))


Index = Int | int


def rounded_up(count: Any, multiple: Any) -> Any:
    """Of Python's numbers or of `Int`s."""
    return (count + multiple - 1) // multiple * multiple


class Array:
    """Memory. An index moves along the leading axes, and what is left has a stride of 1."""

    def __init__(self, code: Code, pointer: Any, strides: tuple[Index, ...] = ()) -> None:
        self.code, self.pointer, self.strides = code, pointer, strides

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Array:
        indices = index if isinstance(index, tuple) else (index,)
        offset = sum(i * stride for i, stride in zip(indices, (*self.strides, 1), strict=False))
        return Array(self.code, self.shifted(offset).pointer, self.strides[len(indices) :])

    def shifted(self, entries: Index) -> Array:
        if isinstance(entries, int) and not entries:
            return self
        return Array(
            self.code, self.code.builder.gep(self.pointer, [self.code.whole(entries).value]), self.strides
        )

    def below(self, rows: Index) -> Array:
        """The same array without its first rows."""
        return self.shifted(rows * self.strides[0])

    def shaped(self, *strides: Index) -> Array:
        return Array(self.code, self.pointer, strides)

    def _as_vector(self, lanes: int) -> Any:
        return self.code.builder.bitcast(self.pointer, ir.VectorType(self.code.real, lanes).as_pointer())

    def vector(self, lanes: int | None = None) -> Tile:
        """The numbers from here on."""
        return Tile(self.code, [self.code.builder.load(self._as_vector(lanes or self.code.lanes), align=4)])

    def spread(self, lanes: int | None = None) -> Tile:
        """The number here, in every lane."""
        return picked([0] * (lanes or self.code.lanes), self.vector(1))

    def prefetch(self, entries: int) -> None:
        """Ask for so many numbers to be brought near. Any address will do."""
        byte, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        function = self.code.declared("llvm.prefetch.p0", ir.VoidType(), [byte, flag, flag, flag])
        for first in range(0, entries, _CACHE_LINE // self.code.word):
            address = self.code.builder.bitcast(self.shifted(first).pointer, byte)
            self.code.builder.call(function, [address, flag(0), flag(2), flag(1)])  # read, second cache, data

    def store(self, tile: Tile) -> None:
        (vector,) = tile.vectors
        self.code.builder.store(vector, self._as_vector(vector.type.count), align=4)

    def add(self, tile: Tile) -> None:
        self.store(self.vector(tile.vectors[0].type.count) + tile)


class Code:
    """A module of functions on real numbers of one size. Their arguments are whole numbers and addresses."""

    def __init__(self, word: int, lanes: int, registers: int) -> None:
        self.word, self.lanes, self.registers = word, lanes, registers
        self.real = ir.FloatType() if word == 4 else ir.DoubleType()
        self.flags: tuple[str, ...] = ("contract",)  # a product and a sum may be rounded together
        self.module, self.builder = ir.Module(), ir.IRBuilder()

    def declared(self, name: str, result: Any, arguments: list[Any]) -> Any:
        return self.module.globals.get(name) or ir.Function(
            self.module, ir.FunctionType(result, arguments), name
        )

    @contextmanager
    def function(self, name: str, arguments: int) -> Iterator[list[Int]]:
        function = self.declared(name, ir.VoidType(), [I64] * arguments)
        function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(function.append_basic_block())
        yield [Int(self, argument) for argument in function.args]
        self.builder.ret_void()

    def call(self, function: str | Int, *arguments: Index | Array) -> None:
        """A function of this module by its name, or any by its address."""
        values = [self.whole(argument).value for argument in arguments]
        if isinstance(function, str):
            self.builder.call(self.module.globals[function], values)
        else:
            kind = ir.FunctionType(ir.VoidType(), [I64] * len(values))
            self.builder.call(self.builder.inttoptr(function.value, kind.as_pointer()), values)

    @contextmanager
    def rounding_each_operation(self, wanted: bool = True) -> Iterator[None]:
        """As torch does."""
        before, self.flags = self.flags, () if wanted else self.flags
        yield
        self.flags = before

    def whole(self, value: Index | Array) -> Int:
        """A number, or an array's address."""
        if isinstance(value, Array):
            return Int(self, self.builder.ptrtoint(value.pointer, I64))
        return value if isinstance(value, Int) else Int(self, I64(value))

    def constant(self, number: float | list[float], lanes: int | None = None) -> Tile:
        with np.errstate(over="ignore"):
            numbers = np.broadcast_to(np.asarray(number, f"f{self.word}"), lanes or self.lanes).tolist()
        return Tile(self, [ir.Constant(ir.VectorType(self.real, len(numbers)), numbers)])

    def as_real(self, number: Int) -> Tile:
        """A vector lane by lane, or one number in every lane."""
        if isinstance(kind := number.value.type, ir.VectorType):
            narrow = self.builder.trunc(number.value, ir.VectorType(ir.IntType(32), kind.count))
            return Tile(self, [self.builder.sitofp(narrow, ir.VectorType(self.real, kind.count))])
        one = Int(self, self.builder.bitcast(number.value, ir.VectorType(I64, 1)))
        return picked([0] * self.lanes, self.as_real(one))

    def array(self, address: Index, *strides: Index) -> Array:
        return Array(self, self.builder.inttoptr(self.whole(address).value, self.real.as_pointer()), strides)

    def read(self, address: Int, count: int) -> list[Int]:
        """The whole numbers from an address on."""
        pointer = self.builder.inttoptr(address.value, I64.as_pointer())
        return [Int(self, self.builder.load(self.builder.gep(pointer, [I64(at)]))) for at in range(count)]

    def read_tuples(self, address: Int, *kinds: Any) -> list[Any]:
        """Named tuples of whole numbers that lie one after the other."""
        numbers = iter(self.read(address, sum(len(kind._fields) for kind in kinds)))
        return [kind(*(next(numbers) for _ in kind._fields)) for kind in kinds]

    def when(self, condition: Any) -> AbstractContextManager:
        return self.builder.if_then(condition)

    def loop(self, stop: Index, step: Index = 1, start: Index = 0) -> Iterator[Int]:
        with self.when(self.whole(start) < stop), self._repeated(start, stop, step) as index:
            yield index

    @property
    def run_lengths(self) -> list[int]:
        return sorted({self.lanes, _SHORT_RUN, 1}, reverse=True)

    def runs(self, count: Int) -> Iterator[tuple[Int, int]]:
        """The start and the length of each whole vector in so many numbers, and then of shorter ones."""
        done: Index = 0
        for length in self.run_lengths:
            end = count - count % length
            for first in self.loop(end, length, start=done):
                yield first, length
            done = end

    def copy(self, out: Array, source: Array, rows: Index, count: Int, adding: bool = False) -> None:
        """The first `count` entries of each row."""
        for m in self.loop(rows):
            for first, length in self.runs(count):
                write = out[m, first].add if adding else out[m, first].store
                write(source[m, first].vector(length))

    def copy_padded(self, out: Array, source: Array, rows: Index, count: Int, width: Int) -> None:
        """The last entry of a row fills it up to `width`. A zero there might make phi infinite."""
        for m in self.loop(rows):
            for first in self.loop(width, self.lanes, start=count - count % self.lanes):
                out[m, first].store(source[m, count - 1].spread())
        self.copy(out, source, rows, count)

    def fold(
        self, stop: Index, step: int, sums: list[Tile], body: Callable[[Int, list[Tile]], list[Tile]]
    ) -> list[Tile]:
        """`sums = body(index, sums)`, at least once, with the sums in registers."""
        builder, before = self.builder, self.builder.block
        with self._repeated(0, stop, step) as index:
            carried = [Tile(self, [builder.phi(vector.type) for vector in tile.vectors]) for tile in sums]
            results = body(index, carried)
            for phis, first, later in zip(carried, sums, results, strict=True):
                for phi, a, b in zip(phis.vectors, first.vectors, later.vectors, strict=True):
                    phi.add_incoming(a, before)
                    phi.add_incoming(b, builder.block)
        return results

    @contextmanager
    def _repeated(self, start: Index, stop: Index, step: Index) -> Iterator[Int]:
        builder, before = self.builder, self.builder.block
        body = builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = Int(self, builder.phi(I64))
        yield index
        following, after = index + step, builder.append_basic_block()
        index.value.add_incoming(self.whole(start).value, before)
        index.value.add_incoming(following.value, builder.block)
        builder.cbranch(following < stop, body, after)
        builder.position_at_end(after)
