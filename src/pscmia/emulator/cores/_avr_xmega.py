"""The AVR core of an XMEGA with more than 128 KB of flash, and so 3-byte return addresses."""

from collections.abc import Mapping

from pscmia.emulator._core import Core
from pscmia.emulator._memory_map import Region
from pscmia.emulator._pcode import Instruction, Op, OpList, Varnode, constant
from pscmia.emulator.cores._avr_calls import DATA_SPACE, AvrCalls, AvrSystem

# Ghidra's registers.
_CARRY = Varnode("register", 0x80, 1)
_HALF_CARRY = Varnode("register", 0x85, 1)
_SKIP = Varnode("register", 0x88, 1)
# RAMPD to EIND and SREG have addresses among the peripherals, but belong to the core.
_CORE_IO = {*range(0x38, 0x3D), 0x3F}

# The operation that sets the half carry, and whether the carry goes into it.
_HALF_CARRIES = {
    "add": ("INT_ADD", False),
    "adc": ("INT_ADD", True),
    **dict.fromkeys(("sub", "subi", "cp", "cpi", "neg"), ("INT_SUB", False)),
    **dict.fromkeys(("sbc", "sbci", "cpc"), ("INT_SUB", True)),
}


def _correct(instruction: Instruction, _: Mapping[str, Varnode]) -> Instruction:
    """Return the instruction with Ghidra's errors corrected. Each comment names one."""
    ops, name = OpList(), instruction.mnemonic
    if name in ("wdr", "sleep"):
        # Ghidra leaves these open. No watchdog runs, and a sleep ends at once.
        return instruction._replace(ops=(), guard=_correct_guard(instruction.guard))
    half_carry = _HALF_CARRIES.get(name)
    old_carry = ops("COPY", _CARRY)
    addend = next((op.inputs[0] for op in instruction.ops if op.code == "INT_CARRY"), None)
    for op in map(_with_core_io, instruction.ops):
        if op.space == "code":
            continue  # LPM reads flash once, not twice.
        if half_carry and op.code in (half_carry[0], "INT_2COMP"):
            _set_half_carry(ops, op, *half_carry)  # H is never set.
            half_carry = None
        if op.code == "INT_SCARRY" and name == "adc" and op.inputs[1] == _CARRY:
            op = op._replace(inputs=(op.inputs[0], old_carry))  # V needs the carry going in.
        if op.code == "INT_SCARRY" and name == "adiw" and addend is not None:
            op = op._replace(inputs=(addend, op.inputs[1]))  # V needs the operand, not the sum.
        if op.code == "STORE" and op.inputs[1].size == 3:
            op = op._replace(inputs=(op.inputs[0], _reversed(ops, op.inputs[1])))
        ops.ops.append(op)
        if op.code == "LOAD" and op.output is not None and op.output.size == 3:
            ops.assign(op.output, _reversed(ops, op.output))
    return instruction._replace(ops=tuple(ops.ops), guard=_correct_guard(instruction.guard))


def _correct_guard(guard: tuple[Op, ...]) -> tuple[Op, ...]:
    """A skip holds once. Left set, it would also skip an instruction that is jumped to."""
    if not guard or guard[-1].inputs[1] != _SKIP:
        return guard
    ops = OpList(guard[:-1])
    skip = ops("COPY", _SKIP)
    ops.assign(_SKIP, constant(0, 1))
    return (*ops.ops, guard[-1]._replace(inputs=(guard[-1].inputs[0], skip)))


def _with_core_io(op: Op) -> Op:
    def moved(varnode: Varnode) -> Varnode:
        is_core = varnode.space == "mem" and varnode.offset in _CORE_IO
        return varnode._replace(space="register") if is_core else varnode

    return op._replace(output=op.output and moved(op.output), inputs=tuple(map(moved, op.inputs)))


def _set_half_carry(ops: OpList, op: Op, code: str, with_carry: bool) -> None:
    operands = (constant(0, 1), *op.inputs)[-2:]
    low = ops(code, *(ops("INT_AND", each, 0xF) for each in operands))
    low = ops(code, low, _CARRY) if with_carry else low
    ops.assign(_HALF_CARRY, ops("INT_LESS", constant(0xF, 1), low))


def _reversed(ops: OpList, address: Varnode) -> Varnode:
    """A return address lies on the stack with its high byte first."""
    ends = (ops(code, address, 16) for code in ("INT_LEFT", "INT_RIGHT"))
    return ops("INT_OR", ops("INT_OR", *ends), ops("INT_AND", address, 0xFF00))


# Cycles follow the XMEGA's column in the AVR Instruction Set Manual, for internal SRAM.
AVR_XMEGA = Core(
    name="AVR XMEGA",
    language="avr8:LE:24:xmega",
    registers=(*(f"R{n}" for n in range(26)), "Xlo", "Xhi", "Ylo", "Yhi", "Zlo", "Zhi", "SP"),
    status=tuple(f"{flag}flg" for flag in "CZNVSHTI"),
    spaces={"codebyte": Region(0, DATA_SPACE), "mem": Region(DATA_SPACE, 1 << 16)},
    code_unit=2,
    fetch_bytes=2,
    hidden=("SKIP", "RAMPD", "RAMPX", "RAMPY", "RAMPZ", "EIND", "SREG"),
    prefix_bytes=2,
    cycles=(
        (r"(in|out) .*(SP[LH]|SREG|RAMP.|EIND).*", 1),
        (r"(in|out|push|sbi|cbi|st) [^-]*", 0),
        (r"(adiw|sbiw|mul|muls|mulsu|jmp|call|ldd|lds|e?lpm) .*|ld .*-.*|rcall \.", 2),
        (r"reti? .*", 3),
    ),
    refill_cycles=1,
    timing="Cycle counts are those of the manual.",
    calls=AvrCalls(("R25R24", "R23R22", "R21R20"), "", "SP", short_result_at=2),
    system=AvrSystem,
    correct=_correct,
)
