"""Translate a whole program from p-code into one LLVM function.

Guest registers become local variables and each instruction a few blocks. Computed jumps, returns
among them, share one `switch` over the targets that are known.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import final

from llvmlite import ir

from pscmia.emulator._arithmetic import evaluate, is_supported, resize
from pscmia.emulator._core import Core
from pscmia.emulator._frame import Cells, Frame
from pscmia.emulator._interface import ANY_STOP, POINTER, WORD, Slot, Status
from pscmia.emulator._lift import COMPUTED_JUMPS, CONTROL, JUMPS
from pscmia.emulator._memory import Memory, MmioPolicy
from pscmia.emulator._memory_map import MemoryMap
from pscmia.emulator._pcode import Instruction, Op, Varnode
from pscmia.emulator._program import Span
from pscmia.emulator._recorders import Recorder


@final
@dataclass(frozen=True)
class Variant:
    """All that a translation depends on. Data, and so a model's weights, are no part of it.

    A run can begin at `start` and at `stops`, and pause at `stops`. Nothing is translated past
    `dead_ends`. `targets` are the places that computed jumps were seen to reach, beyond return
    addresses.
    """

    core: Core
    memory: MemoryMap
    code: tuple[Span, ...]
    recorder: type[Recorder]
    mmio: MmioPolicy
    start: int
    stops: frozenset[int]
    dead_ends: frozenset[int]
    targets: frozenset[int]


def _varnodes(instruction: Instruction, space: str) -> Iterator[Varnode]:
    for op in instruction.ops:
        yield from (v for v in (op.output, *op.inputs) if v is not None and v.space == space)


def _overlap(a: Varnode, b: Varnode) -> bool:
    return a.space == b.space and a.offset < b.offset + b.size and b.offset < a.offset + a.size


def _read_before_written(instruction: Instruction) -> Iterator[Varnode]:
    """Yield the registers that are live into `instruction`, which a pause must therefore save."""
    written = set()
    for op in instruction.ops:
        yield from (v for v in op.inputs if v.space == "register" and v not in written)
        written.add(op.output)


def _encoding(instruction: Instruction | None) -> int:
    return 0 if instruction is None else int.from_bytes(instruction.encoding, "little")


@final
class Translator:
    """Emits the code that a run can reach. `module` returns the function of `_interface`."""

    def __init__(self, variant: Variant, instructions: Mapping[int, Instruction]) -> None:
        self._variant, self._instructions = variant, instructions
        core = self._core = variant.core
        frame = self._frame = Frame()
        self._builder = frame.builder
        self._general = [core.varnodes[name] for name in core.registers]
        state = [core.varnodes[name] for name in core.visible]
        state += [v for each in instructions.values() for v in _read_before_written(each)]
        scratch = [v for each in instructions.values() for v in _varnodes(each, "register")]
        self._registers = Cells(frame, state + scratch)
        self._state = sorted({self._registers.cell_of[varnode] for varnode in state})
        self._temporaries = Cells(frame, ())
        self._memory = Memory(frame, variant.memory, variant.mmio)
        self._recorder = variant.recorder(frame, core, self._registers)
        self._blocks: dict[int, ir.Block] = {}
        self._worklist: list[int] = []
        self._targets = set(variant.targets)
        # Where the run is about to go, and the encoding of the computed jump that leads there.
        self._destination, self._jump_encoding = frame.variable(WORD), frame.variable(WORD)
        self._status = frame.variable(WORD)
        self._dispatch, self._pause = frame.block(), frame.block()

    def module(self) -> ir.Module:
        self._emit_start()
        while self._worklist:
            self._emit_instruction(self._worklist.pop())
        self._emit_dispatch()
        self._emit_pause()
        return self._frame.module

    def _block(self, address: int) -> ir.Block:
        if address not in self._blocks:
            self._blocks[address] = self._frame.block()
            self._worklist.append(address)
        return self._blocks[address]

    def _emit_start(self) -> None:
        frame, builder = self._frame, self._builder
        saved = frame.get(Slot.REGISTERS, POINTER)
        for cell in self._state:
            value = frame.load(frame.at(saved, cell.offset), ir.IntType(8 * cell.size))
            self._registers.write(cell, value)
        pc, jump = frame.get(Slot.PC), frame.get(Slot.JUMP)
        frame.store(pc, self._destination)
        frame.store(jump, self._jump_encoding)
        with builder.if_then(builder.icmp_unsigned("!=", jump, WORD(0)), likely=False):
            builder.branch(self._dispatch)
        switch = builder.switch(pc, nowhere := frame.block())
        for address in sorted({self._variant.start, *self._variant.stops}):
            switch.add_case(WORD(address), self._block(address))
        for address in sorted(self._targets):
            self._block(address)
        builder.position_at_end(nowhere)
        builder.ret(WORD(int(Status.NOT_PAUSED)))

    def _emit_dispatch(self) -> None:
        frame, builder = self._frame, self._builder
        builder.position_at_end(self._dispatch)
        unknown = frame.block()
        switch = builder.switch(frame.load(self._destination, WORD), unknown)
        for address in sorted(self._targets):
            switch.add_case(WORD(address), case := frame.block())
            builder.position_at_end(case)
            encoding = WORD(_encoding(self._instructions.get(address)))
            difference = builder.xor(frame.load(self._jump_encoding, WORD), encoding)
            self._recorder.fetch(builder.ctpop(difference))
            self._arrive(address)
        builder.position_at_end(unknown)
        frame.put(Slot.JUMP, frame.load(self._jump_encoding, WORD))
        frame.store(WORD(int(Status.NEW_TARGET)), self._status)
        builder.branch(self._pause)

    def _emit_pause(self) -> None:
        frame = self._frame
        self._builder.position_at_end(self._pause)
        saved = frame.get(Slot.REGISTERS, POINTER)
        for cell in self._state:
            frame.store(self._registers.read(cell), frame.at(saved, cell.offset))
        frame.put(Slot.PC, frame.load(self._destination, WORD))
        self._recorder.save()
        self._builder.ret(frame.load(self._status, WORD))

    def _arrive(self, address: int) -> None:
        frame, builder = self._frame, self._builder
        if address in self._variant.stops:
            until = frame.get(Slot.UNTIL)
            asked = (builder.icmp_unsigned("==", until, WORD(each)) for each in (address, ANY_STOP))
            with builder.if_then(builder.or_(*asked)):
                frame.store(WORD(address), self._destination)
                frame.store(WORD(int(Status.PAUSED)), self._status)
                builder.branch(self._pause)
        builder.branch(self._block(address))

    def _emit_instruction(self, address: int) -> None:
        frame, builder = self._frame, self._builder
        builder.position_at_end(self._blocks[address])
        if address in self._variant.dead_ends:
            frame.fail(Status.DEAD_END, address)
            return
        instruction = self._instructions.get(address)
        if instruction is None or not all(map(self._can_emit, instruction.ops)):
            frame.fail(Status.UNSUPPORTED, address)
            return
        ops = instruction.ops
        self._temporaries = Cells(frame, _varnodes(instruction, "unique"))
        outputs = [op.output for op in ops if op.output is not None]
        written = [r for r in self._general if any(_overlap(r, output) for output in outputs)]
        self._recorder.begin(address, written)
        # A jump to a constant leads to another op of this instruction.
        labels = {
            index: index + _signed(op.inputs[0])
            for index, op in enumerate(ops)
            if op.code in JUMPS and op.inputs[0].space == "const"
        }
        blocks = {label: frame.block() for label in labels.values()}
        for index, op in enumerate([*ops, None]):
            if index in blocks:
                if not builder.block.is_terminated:
                    builder.branch(blocks[index])
                builder.position_at_end(blocks[index])
            if builder.block.is_terminated:
                continue
            if op is None:
                self._leave(instruction, instruction.following, self._core.own_cycles(instruction))
            elif op.code in CONTROL:
                inner = blocks[labels[index]] if index in labels else None
                self._emit_jump(instruction, op, inner, backwards=labels.get(index, 1e9) <= index)
            else:
                self._emit_operation(address, op)

    def _can_emit(self, op: Op) -> bool:
        if op.code in ("LOAD", "STORE"):
            return op.detail in self._core.spaces
        return op.code in CONTROL or is_supported(op)

    def _emit_operation(self, pc: int, op: Op) -> None:
        inputs = [self._read(pc, varnode) for varnode in op.inputs]
        if op.code == "STORE":
            self._access(pc, op.detail, inputs[0], op.inputs[1].size, inputs[1])
        elif op.output is not None:
            if op.code == "LOAD":
                value = self._access(pc, op.detail, inputs[0], op.output.size, None)
            else:
                value = evaluate(self._builder, op, inputs, op.output.size)
            self._write(pc, op.output, value)

    def _emit_jump(
        self, instruction: Instruction, op: Op, inner: ir.Block | None, *, backwards: bool
    ) -> None:
        frame, builder, pc = self._frame, self._builder, instruction.address
        taken = self._core.own_cycles(instruction) + self._core.refill_cycles
        otherwise = None
        if op.code == "CBRANCH":
            condition = self._read(pc, op.inputs[1])
            then, otherwise = frame.block(), frame.block()
            builder.cbranch(
                builder.icmp_unsigned("!=", condition, condition.type(0)), then, otherwise
            )
            builder.position_at_end(then)
        if op.code in ("CALL", "CALLIND"):
            self._targets.add(instruction.following)
            self._block(instruction.following)
        if inner is not None:
            if backwards:
                self._check_budget(pc)
            builder.branch(inner)
        elif op.code in COMPUTED_JUMPS:
            counter = resize(builder, self._read(pc, op.inputs[0]), WORD)
            frame.store(builder.mul(counter, WORD(self._core.code_unit)), self._destination)
            frame.store(WORD(_encoding(instruction)), self._jump_encoding)
            self._recorder.retire(taken, 0)
            self._check_budget(pc)
            builder.branch(self._dispatch)
        else:
            target = op.inputs[0].offset
            # An instruction whose condition fails jumps over its own ops, and is only fetched.
            skipped = op.code == "CBRANCH" and target == instruction.following
            fetches = -(-len(instruction.encoding) // self._core.fetch_bytes)
            self._leave(instruction, target, fetches if skipped else taken)
        if otherwise is not None:
            builder.position_at_end(otherwise)

    def _leave(self, instruction: Instruction, target: int, cycles: int) -> None:
        difference = _encoding(instruction) ^ _encoding(self._instructions.get(target))
        self._recorder.retire(cycles, difference.bit_count())
        # Every loop has a jump that is backwards or computed.
        if target <= instruction.address:
            self._check_budget(instruction.address)
        self._arrive(target)

    def _check_budget(self, pc: int) -> None:
        with self._builder.if_then(self._recorder.over_budget(), likely=False):
            self._frame.fail(Status.OVER_BUDGET, pc)

    def _read(self, pc: int, varnode: Varnode) -> ir.Value:
        if varnode.space == "const":
            return ir.IntType(8 * varnode.size)(varnode.offset % (1 << 8 * varnode.size))
        if varnode.space in self._core.spaces:
            return self._access(pc, varnode.space, WORD(varnode.offset), varnode.size, None)
        return self._cells(varnode).read(varnode)

    def _write(self, pc: int, varnode: Varnode, value: ir.Value) -> None:
        if varnode.space in self._core.spaces:
            self._access(pc, varnode.space, WORD(varnode.offset), varnode.size, value)
        else:
            self._cells(varnode).write(varnode, value)

    def _cells(self, varnode: Varnode) -> Cells:
        return self._temporaries if varnode.space == "unique" else self._registers

    def _access(
        self, pc: int, space: str, address: ir.Value, size: int, stored: ir.Value | None
    ) -> ir.Value:
        address, value = self._memory.access(pc, self._core.spaces[space], address, size, stored)
        self._recorder.access(address, value, stored is not None)
        return value


def _signed(constant: Varnode) -> int:
    half = 1 << (8 * constant.size - 1)
    return (constant.offset + half) % (2 * half) - half
