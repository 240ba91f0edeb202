"""Turns LLVM IR into machine code for a processor, and loads it."""

import ctypes
import functools
import itertools
import mmap
import os
import sys
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from numpy.typing import DTypeLike

from kinestage.jit.cache import Binary
from kinestage.jit.targets.llvm_ir import ENTRY, emit
from kinestage.jit.trace import Program


class Target(NamedTuple):
    """A processor, and how hard to optimise for it: `level` 0 compiles several times quicker, into slower code."""

    triple: str
    cpu: str
    features: str
    bits: int  # of a vector
    level: int = 1
    compiler: str = llvmlite.__version__

    def lanes(self, dtype: DTypeLike) -> int:
        """Return how many numbers fill a vector."""
        return self.bits // (8 * np.dtype(dtype).itemsize)

    def machine(self) -> Any:
        """Return LLVM's description of the processor."""
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=self.level, reloc="pic", codemodel="small", jit=True
        )


@functools.cache
def host() -> Target:
    """Return the processor that this process runs on, with vectors no wider than $KINESTAGE_VECTOR_BITS."""
    features = llvm.get_host_cpu_features()
    widest = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
    asked = os.environ.get("KINESTAGE_VECTOR_BITS") or "512"
    if asked not in ("128", "256", "512"):
        raise ValueError(f"KINESTAGE_VECTOR_BITS must be 128, 256 or 512, got {asked!r}")
    bits = min(widest, int(asked))
    if bits < widest:  # the narrower processor has neither the mask registers nor the sixteen more vector ones
        features.update({name: False for name in features if name.startswith(("avx512", "avx10", "evex"))})
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), bits)


def build(program: Program, target: Target) -> Binary:
    """Compile a traced program."""
    text, workspace = emit(program, target.triple.split("-")[0].replace("arm64", "aarch64"))
    machine = target.machine()
    context = llvm.create_context()  # a private one, so that its constants are freed with it
    with llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        # The trace is folded and free of dead code already. The full pipeline takes far longer and gains little.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return Binary(machine.emit_object(module), workspace)


@functools.cache
def _linker() -> Any:
    llvm.check_jit_execution()
    # JITLink keeps the code and its constants in one block of memory, as the small code model needs.
    return llvm.create_lljit_compiler(host().machine(), use_jit_link=sys.platform != "win32")


_serial = itertools.count()


class Kernel:
    """Loaded machine code. `function(workspace_address, a, b)` runs it, without the GIL."""

    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        builder = llvm.JITLibraryBuilder().add_object_img(binary.code).add_current_process().export_symbol(ENTRY)
        self._library = builder.link(_linker(), f"kernel{next(_serial)}")
        self.address: int = self._library[ENTRY]
        self.function = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(self.address)

    def workspace(self) -> np.ndarray:
        """Return a new workspace of zeros. Its pages cost nothing until they are touched."""
        size = self.binary.workspace
        try:
            return np.frombuffer(mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY), np.uint8)
        except OSError as error:
            raise MemoryError(f"cannot reserve {size >> 20} MiB of address space ({error.strerror})") from None


if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of another thread's call
    _llvm_lock = llvm.ffi.lib._lock
    _release = functools.partial(_llvm_lock.__exit__, None, None, None)
    os.register_at_fork(before=_llvm_lock.__enter__, after_in_parent=_release, after_in_child=_release)
