"""From a Python function that writes code, to machine code for this processor."""

import hashlib
import os
import threading
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from llvmlite import binding as llvm

from mfnode.dynamics import randomness
from mfnode.kernels import formula
from mfnode.kernels.cpu import cache as disk
from mfnode.kernels.cpu.code import Code

_SOURCES = *sorted(Path(__file__).parent.glob("*.py")), Path(formula.__file__), Path(randomness.__file__)
_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()


class Processor(NamedTuple):
    triple: str
    name: str
    features: str
    vector_bytes: int
    registers: int  # that hold such a vector

    @classmethod
    def of(cls, triple: str, name: str, features: str) -> "Processor":
        """NEON's 32 registers of 16 bytes are used in pairs, which makes them the 16 of AVX2."""
        vector_bytes, registers = (64, 32) if "+avx512f" in features.split(",") else (32, 16)
        return cls(triple, name, features, vector_bytes, registers)

    def lanes(self, dtype: torch.dtype) -> int:
        return self.vector_bytes // dtype.itemsize

    def machine(self) -> Any:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, jit=True)


@cache
def host() -> Processor:
    """This processor, or the one that Numba's variables hold it to."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    if "NUMBA_CPU_NAME" in os.environ:
        name, features = os.environ["NUMBA_CPU_NAME"], ""
    return Processor.of(llvm.get_process_triple(), name, os.environ.get("NUMBA_CPU_FEATURES", features))


Writer = Callable[..., None]  # (code, *options)


def written(processor: Processor, write: Writer, dtype: torch.dtype, *options: Hashable) -> Any:
    """The LLVM module that `write(code, *options)` writes."""
    code = Code(dtype.itemsize, processor.lanes(dtype), processor.registers)
    write(code, *options)
    module = llvm.parse_assembly(str(code.module))
    module.triple, module.data_layout = processor.triple, str(processor.machine().target_data)
    module.verify()
    return module


class Program:
    """The functions that `write(code, *options)` writes, in memory for as long as this object lives.

    The options' `repr` must tell apart any that give different code.
    """

    def __init__(self, processor: Processor, write: Writer, dtype: torch.dtype, *options: Hashable) -> None:
        description = (
            _DIGEST,
            llvm.llvm_version_info,
            processor,
            write.__module__,
            write.__name__,
            dtype,
            options,
        )
        machine_code = disk.obtain(
            repr(description),
            lambda: processor.machine().emit_object(written(processor, write, dtype, *options)),
        )
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()
        self.address: Callable[[str], int] = cache(self._engine.get_function_address)


_loaded: dict[tuple, Program] = {}
_loading = threading.RLock()


def program(*key: Any) -> Program:
    """`Program(*key)`, which is made once and never unloaded, so that its addresses hold."""
    with _loading:
        if key not in _loaded:
            _loaded[key] = Program(*key)
        return _loaded[key]
