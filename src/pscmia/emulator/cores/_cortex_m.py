"""Arm's Cortex-M cores, each with every optional instruction but those of TrustZone.

No memory has wait states. Where a manual gives a range of cycles, this is its middle: on the M3
and M4, 2 to 12 for a division and 1 to 3 for a refill.
"""

from dataclasses import replace
from functools import partial

from pscmia.emulator._calls import CallingConvention
from pscmia.emulator._core import Core
from pscmia.emulator._memory_map import Region
from pscmia.emulator.cores import thumb
from pscmia.emulator.cores._cortex_m4_pipeline import pipelined_cycles
from pscmia.emulator.cores._cortex_m_system import CortexMSystem

_DIVISION = (r"[su]div.*", 7)
_FLOAT_MULTIPLY_ADD = r"v(n?ml|fn?m)[as]"
_SINGLE_PRECISION = ((r"v(div|sqrt).*", 14), (f"{_FLOAT_MULTIPLY_ADD}.*", 3), (r"vmov\.pair.*", 2))
# A load or a store takes no cycle but one for each word.
_PIPELINED_TRANSFER = (r"(v?ld|v?st|push|pop).*", 0)

# This and the next two follow the instruction summaries in their Technical Reference Manuals.
CORTEX_M4 = Core(
    name="Cortex-M4",
    language="ARM:LE:32:v8-m",
    registers=(*thumb.REGISTERS, *(f"s{n}" for n in range(32))),
    status=("NG", "ZR", "CY", "OV", "Q", "GE1", "GE2", "GE3", "GE4", "fpscr"),
    hidden=thumb.HIDDEN,
    spaces={"ram": Region(0, 1 << 32)},
    code_unit=1,
    fetch_bytes=4,
    cycles=(_DIVISION, *_SINGLE_PRECISION),
    refill_cycles=2,
    timing=(
        "Cycle counts follow Arm's manual, with fixed lengths for branches and divisions. Flash "
        "wait states, overlapping loads and stalls of the floating-point unit are not modelled."
    ),
    calls=CallingConvention(("r0", "r1", "r2", "r3"), "lr", "sp", code_bit=1),
    correct=thumb.correct,
    system=CortexMSystem,
    encodings=thumb.instruction_set(*thumb.ARMV7_M, *thumb.DSP, *thumb.FPV4_SINGLE),
    add_conditions=thumb.add_conditions,
    pipelining=pipelined_cycles,
)

CORTEX_M0 = replace(
    CORTEX_M4,
    name="Cortex-M0+",
    pipelining=None,
    encodings=thumb.instruction_set(*thumb.ARMV6_M),
    system=partial(CortexMSystem, has_privilege=False, has_floats=False),
    cycles=((r"bl .*|pop .*pc.*|wf[ei] ", 2), (r"(mrs|msr|dmb|dsb|isb) ", 3)),
    refill_cycles=1,
    timing=(
        "Cycle counts follow Arm's manual for the M0+ with the single-cycle multiplier; an M0 "
        "takes a cycle more for each branch. Flash wait states are not modelled."
    ),
)

CORTEX_M3 = replace(
    CORTEX_M4,
    name="Cortex-M3",
    encodings=thumb.instruction_set(*thumb.ARMV7_M),
    system=partial(CortexMSystem, has_floats=False),
    cycles=(_DIVISION, (r"ml[as].*", 2), (r"[su]mull.*", 4), (r"[su]mlal.*", 5)),
    timing=(
        "Cycle counts follow Arm's manual, with fixed lengths for branches, divisions and long "
        "multiplications, which on the chip depend on the operands. Flash wait states and "
        "overlapping loads are not modelled."
    ),
)

# The M7's manual has no cycle counts. These follow LLVM's scheduling model, ARMScheduleM7.td.
CORTEX_M7 = replace(
    CORTEX_M4,
    name="Cortex-M7",
    pipelining=None,
    encodings=thumb.instruction_set(
        *thumb.ARMV7_M, *thumb.DSP, *thumb.FPV5_SINGLE, *thumb.FPV5_DOUBLE
    ),
    cycles=(
        *(_DIVISION, _PIPELINED_TRANSFER),
        (r"v(div|sqrt)\.f32.*", 16),
        (r"v(div|sqrt)\.f64.*", 30),
        (rf"{_FLOAT_MULTIPLY_ADD}\.f32.*", 3),
        (rf"{_FLOAT_MULTIPLY_ADD}\.f64.*", 11),
        (r"vn?mul\.f64.*", 7),
        (r"v(add|sub)\.f64.*", 4),
    ),
    refill_cycles=1,
    timing=(
        "Timing is rough, as Arm's manual gives no cycle counts. Instructions run one at a time, "
        "where the chip issues up to two a cycle. Caches, branch prediction, the 64-bit bus and "
        "pipeline stalls are not modelled."
    ),
)

# Nor has the M33's. Transfers and branches follow measurements of an RP2350, in the GitHub
# repository jnk0le/random; the rest is as on the M4.
CORTEX_M33 = replace(
    CORTEX_M4,
    name="Cortex-M33",
    pipelining=None,
    encodings=thumb.instruction_set(*thumb.ARMV8_M, *thumb.DSP, *thumb.FPV5_SINGLE),
    cycles=(_DIVISION, _PIPELINED_TRANSFER, *_SINGLE_PRECISION),
    refill_cycles=1,
    timing=(
        "Timing is rough, as Arm's manual gives no cycle counts. Caches, flash wait states, "
        "pipeline stalls, the pairing of short instructions and the early end of a division are "
        "not modelled."
    ),
)
