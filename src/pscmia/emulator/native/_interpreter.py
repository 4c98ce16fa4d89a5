"""The interpreter, as LLVM IR. It runs lowered ops, profiles them, and enters compiled code."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, final

import numpy as np
from llvmlite import ir

from pscmia.emulator._interface import (
    ACCESS,
    ALWAYS,
    ANY_STOP,
    DIRECT,
    INSTRUCTION,
    OP,
    PAGE_BITS,
    PROFILE,
    STEP,
    Slot,
    Status,
)
from pscmia.emulator._stored_code import STORED_CODE
from pscmia.emulator.native._frame import BYTE, HALF, INT, POINTER, WORD, Frame, integer
from pscmia.emulator.native._kinds import KINDS, OPERATIONS, Kind, evaluate
from pscmia.emulator.native._llvm import Library, host, object_file
from pscmia.emulator.native._memory import ACCESS_FUNCTION, call_access, emit_access

_FUNCTION = "interpret"
# Compiled code takes the state, and leaves its outcome there.
COMPILED = ir.FunctionType(ir.VoidType(), [POINTER])


class Interpreter(NamedTuple):
    """`run(state)` releases the GIL, and returns a `Status`. `access` is for `Slot.ACCESS`."""

    run: Callable[[int], int]
    access: int
    library: Library


@cache
def interpreter() -> Interpreter:
    """Return the interpreter. It serves every core, and is compiled once for each host."""
    if (found := STORED_CODE.load("interpreter", host())) is None:
        module = ir.Module()
        emit_access(module)
        _Emitter(module).emit()
        STORED_CODE.store(
            "interpreter", host(), found := {"object": object_file(module, optimise=True)}
        )
    library = Library(found["object"])
    run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library.address(_FUNCTION))
    return Interpreter(run, library.address(ACCESS_FUNCTION), library)


def cycle_number(frame: Frame, cursor: ir.Value) -> ir.Value:
    """Return the number of cycles that the run has taken up to `cursor`."""
    builder = frame.builder
    return builder.lshr(builder.sub(builder.ptrtoint(cursor, WORD), frame.get(Slot.START)), WORD(1))


@final
class _Emitter:
    def __init__(self, module: ir.Module) -> None:
        self._frame = frame = Frame(module, _FUNCTION, ir.FunctionType(WORD, [POINTER]))
        self._builder, self._op = frame.builder, frame.variable(POINTER)
        self._next_instruction, self._next_op = frame.block(), frame.block()

    def emit(self) -> None:
        frame, builder = self._frame, self._builder
        builder.branch(self._next_instruction)
        builder.position_at_end(self._next_instruction)
        self._pc = frame.get(Slot.PC)
        self._begin_instruction()
        builder.position_at_end(self._next_op)
        self._row = frame.load(self._op, POINTER)
        frame.store(frame.at(self._row, OP.itemsize), self._op)
        blocks = [frame.block() for _ in KINDS]
        switch = builder.switch(frame.field(self._row, OP, "kind"), blocks[0])
        for number, (kind, block) in enumerate(zip(KINDS, blocks, strict=True)):
            switch.add_case(HALF(number), block)
            builder.position_at_end(block)
            self._handle(kind)

    def _return_if(self, condition: ir.Value, status: Status) -> None:
        with self._builder.if_then(condition, likely=False):
            self._builder.ret(WORD(status.value))

    def _begin_instruction(self) -> None:
        frame, builder, pc = self._frame, self._builder, self._pc
        page = builder.shl(builder.lshr(pc, WORD(PAGE_BITS)), WORD(2))
        first = frame.resize(frame.load(frame.at(frame.get(Slot.PAGES, POINTER), page), INT), WORD)
        number = builder.add(first, builder.lshr(builder.and_(pc, WORD(2**PAGE_BITS - 1)), WORD(1)))
        instruction = frame.row(frame.get(Slot.INSTRUCTIONS, POINTER), number, INSTRUCTION)
        first_op = frame.field(instruction, INSTRUCTION, "first_op")
        self._return_if(builder.not_(frame.is_set(first_op)), Status.NOT_LIFTED)
        self._encoding = frame.field(instruction, INSTRUCTION, "encoding")
        totals = frame.get(Slot.PROFILE, POINTER)
        self._profile = frame.row(totals, number, PROFILE)
        with builder.if_then(frame.is_set(left := frame.get(Slot.LEFT))):
            self._arrive(left, number)
        is_past = builder.icmp_unsigned(">", frame.get(Slot.CURSOR), frame.get(Slot.LIMIT))
        self._return_if(is_past, Status.AT_LIMIT)
        with builder.if_then(frame.is_set(code := frame.field(self._profile, PROFILE, "compiled"))):
            frame.call(code, COMPILED, [frame.state])
            builder.branch(self._next_instruction)
        remaining = frame.field(totals, PROFILE, "count")
        self._return_if(builder.icmp_signed("<=", remaining, WORD(0)), Status.HOT)
        frame.set_field(totals, PROFILE, "count", builder.sub(remaining, WORD(1)))
        count = frame.field(self._profile, PROFILE, "count")
        frame.set_field(self._profile, PROFILE, "count", builder.add(count, WORD(1)))
        self._append(Slot.STEPS, STEP, address=pc)
        self._append_registers()
        frame.store(frame.row(frame.get(Slot.OPS, POINTER), first_op, OP), self._op)
        builder.branch(self._next_op)

    def _arrive(self, left: ir.Value, number: ir.Value) -> None:
        """Finish the cycle that fetched this instruction, and pause if it has a breakpoint."""
        frame, builder = self._frame, self._builder
        frame.put(Slot.LEFT, WORD(0))
        fetched = builder.ctpop(builder.xor(frame.resize(left, INT), self._encoding))
        frame.store(frame.resize(fetched, BYTE), self._activity(-1))
        source = builder.lshr(left, WORD(32))
        with builder.if_then(frame.resize(source, ir.IntType(1))):
            frame.set_field(self._profile, PROFILE, "came_from", source)
        kind = frame.load(frame.at(frame.get(Slot.BREAKPOINTS, POINTER), number), BYTE)
        with builder.if_then(frame.is_set(kind), likely=False):
            until = frame.get(Slot.UNTIL)
            asked = (builder.icmp_unsigned("==", until, at) for at in (self._pc, WORD(ANY_STOP)))
            always = builder.icmp_unsigned(">=", kind, BYTE(ALWAYS))
            self._return_if(builder.or_(builder.or_(*asked), always), Status.AT_BREAKPOINT)

    def _handle(self, kind: Kind) -> None:
        frame, builder, (code, (size, *sizes)) = self._frame, self._builder, kind
        inputs = [self._input(index, each) for index, each in enumerate(sizes)]
        if code in OPERATIONS:
            self._output(evaluate(builder, code, size, inputs))
        elif code == "LOAD":
            self._output(self._access(inputs[0], size, None))
        elif code == "PEEK":
            self._output(call_access(frame, self._pc, inputs[0], size, None, peeks=True))
        elif code == "STORE":
            self._access(inputs[0], sizes[1], inputs[1])
        elif code == "CYCLE":
            self._cycle(inputs[0])
        elif code == "TAKE_BACK":
            frame.put(Slot.CURSOR, frame.at(frame.get(Slot.CURSOR, POINTER), -2))
            self._output(frame.load(self._activity(0), HALF))
        elif code == "SKIP_UNLESS":
            skipped = builder.select(frame.is_set(inputs[0]), INT(0), inputs[1])
            frame.store(frame.row(frame.load(self._op, POINTER), skipped, OP), self._op)
        elif code in ("LEAVE", "JUMP"):
            self._cycle(inputs[0])
            source = WORD(DIRECT) if code == "LEAVE" else builder.add(self._pc, WORD(1))
            encoding = frame.resize(self._encoding, WORD)
            frame.put(Slot.LEFT, builder.or_(builder.shl(source, WORD(32)), encoding))
            frame.put(Slot.PC, frame.resize(inputs[1], WORD))
            builder.branch(self._next_instruction)
        else:
            self._cycle(HALF(0))
            builder.ret(WORD(Status[code].value))
        if not builder.block.is_terminated:
            builder.branch(self._next_op)

    def _input(self, index: int, size: int) -> ir.Value:
        frame, kind = self._frame, integer(size)
        stored = frame.load(
            frame.at(frame.state, frame.field(self._row, OP, "inputs", index)), kind
        )
        constant = frame.resize(frame.field(self._row, OP, "constants", index), kind)
        return self._builder.or_(stored, constant)

    def _output(self, value: ir.Value) -> None:
        frame = self._frame
        frame.store(value, frame.at(frame.state, frame.field(self._row, OP, "output")))

    def _access(self, address: ir.Value, size: int, stored: ir.Value | None) -> ir.Value:
        frame = self._frame
        value = call_access(frame, self._pc, address, size, stored)
        banks = frame.field(self._profile, PROFILE, "banks")
        banks = self._builder.or_(banks, frame.get(Slot.BANK, INT))
        frame.set_field(self._profile, PROFILE, "banks", banks)
        fields = {"size": INT(size), "is_write": INT(int(stored is not None))}
        self._append(Slot.ACCESSES, ACCESS, address=address, value=stored or value, **fields)
        return value

    def _activity(self, offset: int) -> ir.Value:
        """Return the place `offset` bytes from the cursor, or a spare one if nothing records."""
        frame = self._frame
        places = (
            frame.at(frame.get(Slot.CURSOR, POINTER), offset),
            frame.at(frame.state, 8 * Slot.SPARE),
        )
        return self._builder.select(frame.is_set(frame.get(Slot.RECORDS)), *places)

    def _cycle(self, bits: ir.Value) -> None:
        frame = self._frame
        frame.store(bits, self._activity(0))
        frame.put(Slot.CURSOR, frame.at(frame.get(Slot.CURSOR, POINTER), 2))

    def _append(self, slot: Slot, dtype: np.dtype[np.void], **fields: ir.Value) -> None:
        frame = self._frame
        with self._builder.if_then(frame.is_set(frame.get(slot))):
            row, cycle = (
                frame.get(slot, POINTER),
                cycle_number(frame, frame.get(Slot.CURSOR, POINTER)),
            )
            for name, value in (fields | {"cycle": cycle}).items():
                frame.set_field(row, dtype, name, value)
            frame.put(slot, frame.at(row, dtype.itemsize))

    def _append_registers(self) -> None:
        frame, builder = self._frame, self._builder
        with builder.if_then(frame.is_set(frame.get(Slot.REGISTER_ROWS)), likely=False):
            row, size = frame.get(Slot.REGISTER_ROWS, POINTER), frame.get(Slot.ROW_BYTES)
            copy = builder.module.declare_intrinsic("llvm.memcpy", [POINTER, POINTER, WORD])
            source = frame.at(frame.state, frame.get(Slot.ROW_START))
            builder.call(copy, [row, source, size, ir.IntType(1)(0)])
            frame.put(Slot.REGISTER_ROWS, frame.at(row, size))
