"""The AVR core of an XMEGA with more than 128 KB of flash, and so 3-byte return addresses."""

from itertools import count

from pscmia.emulator._core import Core
from pscmia.emulator._memory_map import Region
from pscmia.emulator._pcode import Instruction, Op, Varnode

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
# Past Ghidra's own temporaries.
_FIRST_TEMPORARY = 1 << 32


def _constant(value: int, size: int = 1) -> Varnode:
    return Varnode("const", value, size)


class _Corrections:
    """Rewrites the ops of one instruction. Each method names the Ghidra error that it fixes."""

    def __init__(self, mnemonic: str) -> None:
        self._mnemonic = mnemonic
        self._offsets = count(_FIRST_TEMPORARY, 8)
        self._added: list[Op] = []

    def apply(self, ops: tuple[Op, ...]) -> tuple[Op, ...]:
        half_carry = _HALF_CARRIES.get(self._mnemonic)
        old_carry = self._emit("COPY", _CARRY) if self._mnemonic == "adc" else _CARRY
        addend = next((op.inputs[0] for op in ops if op.code == "INT_CARRY"), None)
        for op in map(self._with_core_io, ops):
            if op.detail == "code":
                continue  # LPM reads flash once, not twice.
            if half_carry and op.code in (half_carry[0], "INT_2COMP"):
                self._set_half_carry(op, *half_carry)
                half_carry = None
            if op.code == "INT_SCARRY" and self._mnemonic == "adc" and op.inputs[1] == _CARRY:
                op = op._replace(inputs=(op.inputs[0], old_carry))  # V needs the carry going in.
            if op.code == "INT_SCARRY" and self._mnemonic == "adiw" and addend is not None:
                op = op._replace(inputs=(addend, op.inputs[1]))  # V needs the operand, not the sum.
            if op.code == "CBRANCH" and op.inputs[1] == _SKIP:
                op = op._replace(inputs=(op.inputs[0], self._take_skip()))
            if op.code == "STORE" and op.inputs[1].size == 3:
                op = op._replace(inputs=(op.inputs[0], self._reversed(op.inputs[1])))
            self._added.append(op)
            if op.code == "LOAD" and op.output is not None and op.output.size == 3:
                self._added.append(Op("COPY", op.output, (self._reversed(op.output),)))
        return tuple(self._added)

    def _emit(self, code: str, *inputs: Varnode) -> Varnode:
        result = Varnode("unique", next(self._offsets), inputs[0].size)
        self._added.append(Op(code, result, inputs))
        return result

    def _with_core_io(self, op: Op) -> Op:
        def moved(varnode: Varnode) -> Varnode:
            is_core = varnode.space == "mem" and varnode.offset in _CORE_IO
            return varnode._replace(space="register") if is_core else varnode

        return op._replace(
            output=op.output and moved(op.output), inputs=tuple(map(moved, op.inputs))
        )

    def _set_half_carry(self, op: Op, code: str, with_carry: bool) -> None:
        """Ghidra never sets H."""
        operands = (_constant(0), *op.inputs)[-2:]
        low = self._emit(code, *(self._emit("INT_AND", each, _constant(0xF)) for each in operands))
        low = self._emit(code, low, _CARRY) if with_carry else low
        self._added.append(Op("INT_LESS", _HALF_CARRY, (_constant(0xF), low)))

    def _take_skip(self) -> Varnode:
        """A skip holds once. Left set, it would also skip an instruction that is jumped to."""
        skip = self._emit("COPY", _SKIP)
        self._added.append(Op("COPY", _SKIP, (_constant(0),)))
        return skip

    def _reversed(self, address: Varnode) -> Varnode:
        """A return address lies on the stack with its high byte first."""
        ends = (self._emit(code, address, _constant(16)) for code in ("INT_LEFT", "INT_RIGHT"))
        middle = self._emit("INT_AND", address, _constant(0xFF00, 3))
        return self._emit("INT_OR", self._emit("INT_OR", *ends), middle)


def _correct(instruction: Instruction) -> Instruction:
    return instruction._replace(ops=_Corrections(instruction.mnemonic).apply(instruction.ops))


# Cycles follow the XMEGA's column in the AVR Instruction Set Manual, for internal SRAM.
AVR_XMEGA = Core(
    language="avr8:LE:24:xmega",
    registers=(*(f"R{n}" for n in range(26)), "Xlo", "Xhi", "Ylo", "Yhi", "Zlo", "Zhi", "SP"),
    status=tuple(f"{flag}flg" for flag in "CZNVSHTI"),
    spaces={"codebyte": Region(0, 0x80_0000), "mem": Region(0x80_0000, 1 << 16)},
    code_unit=2,
    fetch_bytes=2,
    reset=lambda _: (0, {}),
    cycles=(
        (r"(in|out) .*(SP[LH]|SREG|RAMP.|EIND).*", 1),
        (r"(in|out|push|sbi|cbi|st) [^-]*", 0),
        (r"(adiw|sbiw|mul|muls|mulsu|jmp|call|ldd|lds|e?lpm) .*|ld .*-.*|rcall \.", 2),
        (r"reti? .*", 3),
    ),
    refill_cycles=1,
    correct=_correct,
)
