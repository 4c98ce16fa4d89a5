"""P-code's operations on values, in LLVM IR.

LLVM leaves long shifts and some divisions undefined. P-code and the chips define them.
"""

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from pscmia.emulator._pcode import Op

_Operation = Callable[..., ir.Value]


def resize(builder: ir.IRBuilder, value: ir.Value, kind: ir.IntType) -> ir.Value:
    """Truncate or zero-extend `value` to `kind`."""
    return (builder.trunc if value.type.width > kind.width else builder.zext)(value, kind)


def is_supported(op: Op) -> bool:
    """Return whether `op` can be evaluated, or has no effect on the emulated state."""
    return (op.detail or op.code) in _OPERATIONS or op.detail in _NO_OPS


def evaluate(builder: ir.IRBuilder, op: Op, inputs: list[ir.Value], size: int) -> ir.Value:
    """Return the result of `op` as an integer of `size` bytes."""
    kind = ir.IntType(8 * size)
    if op.code == "INT_SEXT":
        return builder.sext(inputs[0], kind)
    return resize(builder, _OPERATIONS[op.detail or op.code](builder, *inputs), kind)


def _shift(name: str, builder: ir.IRBuilder, value: ir.Value, amount: ir.Value) -> ir.Value:
    kind = value.type
    too_far = builder.icmp_unsigned(">=", amount, amount.type(kind.width))
    amount = resize(builder, amount, kind)
    if name == "ashr":
        return builder.ashr(value, builder.select(too_far, kind(kind.width - 1), amount))
    return builder.select(too_far, kind(0), getattr(builder, name)(value, amount))


def _divide(name: str, builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Give 0 for a division by 0, and wrap on overflow, as a Cortex-M does."""
    kind, signed = a.type, name.startswith("s")
    wide = ir.IntType(2 * kind.width) if signed else kind
    by_zero = builder.icmp_unsigned("==", b, kind(0))
    divisor = builder.select(by_zero, kind(1), b)
    result = getattr(builder, name)(builder.sext(a, wide), builder.sext(divisor, wide))
    return builder.select(by_zero, kind(0), builder.trunc(result, kind))


def _overflows(name: str, builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.extract_value(getattr(builder, f"{name}_with_overflow")(a, b), 1)


def _saturate(signed: bool, builder: ir.IRBuilder, value: ir.Value, bits: ir.Value) -> ir.Value:
    """Clamp a signed value to what `bits` bits hold."""
    kind = value.type
    bits = builder.sub(resize(builder, bits, kind), kind(int(signed)))
    highest = builder.sub(builder.shl(kind(1), bits), kind(1))
    lowest = builder.not_(highest) if signed else kind(0)
    value = builder.select(builder.icmp_signed(">", value, highest), highest, value)
    return builder.select(builder.icmp_signed("<", value, lowest), lowest, value)


def _saturates(signed: bool, builder: ir.IRBuilder, value: ir.Value, bits: ir.Value) -> ir.Value:
    return builder.icmp_unsigned("!=", _saturate(signed, builder, value, bits), value)


def _subpiece(builder: ir.IRBuilder, value: ir.Value, skipped: ir.Constant) -> ir.Value:
    return builder.lshr(value, value.type(8 * skipped.constant))


def _compare(how: str, *, signed: bool = False) -> _Operation:
    return lambda builder, a, b: (builder.icmp_signed if signed else builder.icmp_unsigned)(
        how, a, b
    )


_OPERATIONS: dict[str, _Operation] = {
    "COPY": lambda _, value: value,
    "INT_ZEXT": lambda _, value: value,
    "INT_SEXT": lambda _, value: value,
    "SUBPIECE": _subpiece,
    "INT_ADD": ir.IRBuilder.add,
    "INT_SUB": ir.IRBuilder.sub,
    "INT_MULT": ir.IRBuilder.mul,
    "INT_DIV": partial(_divide, "udiv"),
    "INT_SDIV": partial(_divide, "sdiv"),
    "INT_REM": partial(_divide, "urem"),
    "INT_SREM": partial(_divide, "srem"),
    "INT_2COMP": ir.IRBuilder.neg,
    "INT_NEGATE": ir.IRBuilder.not_,
    "INT_AND": ir.IRBuilder.and_,
    "INT_OR": ir.IRBuilder.or_,
    "INT_XOR": ir.IRBuilder.xor,
    "BOOL_AND": ir.IRBuilder.and_,
    "BOOL_OR": ir.IRBuilder.or_,
    "BOOL_XOR": ir.IRBuilder.xor,
    "BOOL_NEGATE": lambda builder, value: builder.icmp_unsigned("==", value, value.type(0)),
    "INT_LEFT": partial(_shift, "shl"),
    "INT_RIGHT": partial(_shift, "lshr"),
    "INT_SRIGHT": partial(_shift, "ashr"),
    "INT_EQUAL": _compare("=="),
    "INT_NOTEQUAL": _compare("!="),
    "INT_LESS": _compare("<"),
    "INT_LESSEQUAL": _compare("<="),
    "INT_SLESS": _compare("<", signed=True),
    "INT_SLESSEQUAL": _compare("<=", signed=True),
    "INT_CARRY": partial(_overflows, "uadd"),
    "INT_SCARRY": partial(_overflows, "sadd"),
    "INT_SBORROW": partial(_overflows, "ssub"),
    "POPCOUNT": ir.IRBuilder.ctpop,
    "LZCOUNT": lambda builder, value: builder.ctlz(value, ir.IntType(1)(0)),
    # Ghidra's user-defined ops (CALLOTHER), by name.
    "SignedSaturate": partial(_saturate, True),
    "UnsignedSaturate": partial(_saturate, False),
    "SignedDoesSaturate": partial(_saturates, True),
    "UnsignedDoesSaturate": partial(_saturates, False),
}
_NO_OPS = {
    "setISAMode",
    "HintPreloadData",
    "DataMemoryBarrier",
    "DataSynchronizationBarrier",
    "InstructionSynchronizationBarrier",
}
