"""The Arm Cortex-M4, without its floating-point unit."""

from pscmia.emulator._core import Core
from pscmia.emulator._memory_map import Region
from pscmia.emulator._pcode import Instruction, Op, Varnode

# Ghidra's registers.
_CARRY, _SHIFTERS_CARRY = Varnode("register", 0x62, 1), Varnode("register", 0x68, 1)
_0, _32 = Varnode("const", 0, 4), Varnode("const", 32, 4)
_LOGICAL = ("ands", "bics", "movs", "mvns")
_NOP, _WIDE_NOP, _MOV_R8_R8 = map(bytes.fromhex, ("00bf", "aff30080", "c046"))


def _reset(flash: bytes) -> tuple[int, dict[str, int]]:
    stack, handler = (int.from_bytes(flash[at : at + 4], "little") for at in (0, 4))
    return handler & ~1, {"sp": stack, "lr": 0xFFFF_FFFF}


def _correct(instruction: Instruction) -> Instruction:
    """Correct Ghidra's errors, all of which are in 32-bit encodings."""
    ops, name = instruction.ops, instruction.mnemonic
    if len(instruction.encoding) != 4:
        return instruction
    if name.startswith("ssat"):
        # Ghidra passes the encoded field, which is one less than the width in bits.
        bits = Varnode("const", (instruction.encoding[2] & 0x1F) + 1, 4)
        ops = tuple(
            op._replace(inputs=(op.inputs[0], bits)) if op.code == "CALLOTHER" else op for op in ops
        )
    if name.startswith("lsr") and instruction.operands.endswith("#0x0"):
        # An encoded shift of 0 stands for 32.
        ops = tuple(op._replace(inputs=(_32,)) if op.inputs == (_0,) else op for op in ops)
    if name[:4] in _LOGICAL and any(op.output == _SHIFTERS_CARRY for op in ops):
        # Ghidra works out the shifter's carry, and then drops it.
        ops = (*ops, Op("COPY", _CARRY, (_SHIFTERS_CARRY,)))
    return instruction._replace(ops=ops)


def _condition_proxy(instruction: Instruction) -> bytes | None:
    """In Ghidra, `ssat`, `usat` and `mov r8, r8` ignore their IT block, and end it early."""
    if instruction.mnemonic.startswith(("ssat", "usat")):
        return _WIDE_NOP
    return _NOP if instruction.encoding == _MOV_R8_R8 else None


# Cycles follow table 3-1 of the Cortex-M4 Technical Reference Manual, with no wait states. Where
# it gives a range, this is the middle: 2 to 12 for a division, and 1 to 3 for a refill.
CORTEX_M4 = Core(
    language="ARM:LE:32:Cortex",
    registers=(*(f"r{number}" for number in range(13)), "sp", "lr"),
    status=("NG", "ZR", "CY", "OV"),
    spaces={"ram": Region(0, 1 << 32)},
    code_unit=1,
    fetch_bytes=4,
    reset=_reset,
    cycles=((r"[su]div.*", 7),),
    refill_cycles=2,
    correct=_correct,
    condition_proxy=_condition_proxy,
)
