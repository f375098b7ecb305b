"""`randomness.odd_numbers`, from the same `odd`."""

import torch
from llvmlite import ir
from torch import Tensor

from mfnode.dynamics.randomness import odd
from mfnode.kernels.cpu import threads
from mfnode.kernels.cpu.code import I64, Code, Int
from mfnode.kernels.cpu.compiler import host, program
from mfnode.kernels.cpu.sweep import claimed


def write(code: Code) -> None:
    with code.function("fill", 4) as (address, _, counter, grain):
        builder = code.builder
        out, keys, first, ticks, systems, components, particles = code.read(address, 7)

        def spread(number: Int, length: int) -> Int:
            one = builder.bitcast(number.value, ir.VectorType(I64, 1))
            return Int(code, builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), length)(0)))

        for task in claimed(code, ticks * systems, counter, grain):
            tick, system = task // systems, task % systems
            for c in code.loop(components):
                row = code.array(out, particles)[task * components + c]
                for i, length in code.runs(particles):
                    at = keys + 8 * (system * particles + i)
                    key = builder.load(
                        builder.inttoptr(at.value, ir.VectorType(I64, length).as_pointer()), align=8
                    )
                    number = odd(Int(code, key), spread(first + tick * components + c, length))
                    row[i].store(code.as_real(number))


def odd_numbers(keys: Tensor, ticks: range, components: int, dtype: torch.dtype) -> Tensor:
    keys, (systems, particles) = keys.contiguous(), keys.shape
    out = keys.new_empty(len(ticks), systems, components, particles, dtype=dtype)
    arguments = out.data_ptr(), keys.data_ptr(), ticks.start * components, *out.shape
    fill = program(host(), write, dtype).address("fill")
    threads.run(fill, arguments, tasks=len(ticks) * systems, work=out.numel())
    return out
