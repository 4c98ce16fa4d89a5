"""Compile translations to the host's machine code, once each."""

import ctypes
import threading
from functools import lru_cache
from typing import final

import llvmlite.binding as llvm

from pscmia.emulator._frame import FUNCTION
from pscmia.emulator._lift import lift
from pscmia.emulator._recorders import StepRecorder
from pscmia.emulator._translate import Translator, Variant

_LOCK = threading.Lock()
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


@final
class Translation:
    """A program as host code. `function` releases the GIL, and any thread may call it.

    The budget is checked in loops alone, so a run can pass it by up to `overrun` cycles.
    """

    def __init__(self, variant: Variant) -> None:
        core = variant.core
        self.instructions = lift(core, variant.code)
        # An op makes at most three accesses, through its two inputs and its output.
        self.overrun = sum(
            3 * len(each.ops) + core.own_cycles(each) + core.refill_cycles
            for each in self.instructions.values()
        )
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # Code that records every instruction takes longer to optimise than to run.
        level = 0 if issubclass(variant.recorder, StepRecorder) else 2
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=llvm.get_host_cpu_name(),
            features=llvm.get_host_cpu_features().flatten(),
            opt=level,
            jit=True,
        )
        source = Translator(variant, self.instructions).module()
        source.triple, source.data_layout = machine.triple, str(machine.target_data)
        module = llvm.parse_assembly(str(source))
        module.verify()
        if level:
            options = llvm.create_pipeline_tuning_options(speed_level=level)
            options.loop_vectorization = options.loop_unrolling = False
            passes = llvm.create_pass_builder(machine, options)
            passes.getModulePassManager().run(module, passes)
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self.function = _SIGNATURE(self._engine.get_function_address(FUNCTION))


_cached = lru_cache(maxsize=32)(Translation)


def translation_of(variant: Variant) -> Translation:
    """Return the machine code of `variant`. Threads that ask together wait for one compilation."""
    with _LOCK:
        return _cached(variant)
