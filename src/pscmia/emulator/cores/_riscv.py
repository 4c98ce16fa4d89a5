"""A 32-bit RISC-V core with the extensions M, A and C, and no floating-point unit."""

from collections.abc import Mapping

from pscmia.emulator._calls import CallingConvention
from pscmia.emulator._core import Core
from pscmia.emulator._memory_map import Region
from pscmia.emulator._pcode import CONTROL, Instruction, Op, OpList, Varnode, constant
from pscmia.emulator.cores._riscv_encodings import RV32IMAC
from pscmia.emulator.cores._riscv_system import REGISTERS, RiscVSystem

_DIVISIONS = ("INT_DIV", "INT_SDIV", "INT_REM", "INT_SREM")


def _correct(instruction: Instruction, _: Mapping[str, Varnode]) -> Instruction:
    """Return the instruction with Ghidra's errors corrected. Each comment names one."""
    ops = OpList()
    # Ghidra links before it reads the target, which may be in the same register.
    computed = next((op.inputs[0] for op in instruction.ops if op.code == "CALLIND"), None)
    target = ops("COPY", computed) if computed and computed.space == "register" else None
    division = next((op for op in instruction.ops if op.code in _DIVISIONS), None)
    for op in instruction.ops:
        # It branches around a division by 0, which would count as a taken branch.
        if division and op is not division and (op.code in CONTROL or op.output == division.output):
            continue
        if op is division:
            dividend, divisor = op.inputs
            by_zero = dividend if op.code.endswith("REM") else constant(-1)
            is_zero = ops("INT_EQUAL", divisor, 0, size=1)
            op = Op("SELECT", op.output, (is_zero, by_zero, ops(op.code, *op.inputs)))
        ops.ops.append(op._replace(inputs=(target,)) if op.code == "CALLIND" and target else op)
    return instruction._replace(ops=tuple(ops.ops))


# Cycles follow the Ibex Reference Guide, for the default core with the fast multiplier.
RV32 = Core(
    name="RV32IMC",
    language="RISCV:LE:32:default",
    registers=REGISTERS[1:],
    status=(),
    hidden=("RESERVE", "RESERVE_ADDRESS", "RESERVE_LENGTH"),
    spaces={"ram": Region(0, 1 << 32)},
    code_unit=1,
    fetch_bytes=4,
    cycles=(
        (r"(div|rem)u? .*", 38),
        (r"mulh.*", 4),
        (r"mul .*", 3),
        # A jump takes one cycle less than a taken branch: the refill alone.
        (r"(c\.)?(j|jr|jal|jalr|ret) .*", 0),
    ),
    refill_cycles=2,
    timing=(
        "RISC-V does not fix timing, and your chip's may differ. Cycle counts are those of Ibex, "
        "a core of two stages, with memories that never wait and divisions of fixed length."
    ),
    calls=CallingConvention(tuple(f"a{number}" for number in range(8)), "ra", "sp"),
    correct=_correct,
    system=RiscVSystem,
    encodings=RV32IMAC,
)
