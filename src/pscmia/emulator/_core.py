"""A processor core, as data."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import final

import pypcode

from pscmia.emulator._calls import CallingConvention, Cpu
from pscmia.emulator._encoding import Encoding
from pscmia.emulator._events import USUAL_EVENTS, Events
from pscmia.emulator._memory_map import Region
from pscmia.emulator._pcode import Instruction, Varnode
from pscmia.emulator._program import Program


class System:
    """A core's reset, system registers and exceptions, which are rare enough to model in Python.

    This base class starts at the ELF file's entry, and has no exceptions. All state is in
    `registers`, so that a snapshot can copy it.
    """

    def __init__(self) -> None:
        self.registers: dict[str, int] = {}

    def reset(self, cpu: Cpu, program: Program) -> None:
        """Set the program counter and the registers as a reset does."""
        cpu.pc = program.entry

    def execute(self, cpu: Cpu, encoding: int) -> bool:
        """Carry out the instruction at `cpu.pc`, which traps. Return whether it is known."""
        return False

    def jump_outside(self, cpu: Cpu) -> bool:
        """Handle a jump to an address without code. Return whether that address has a meaning."""
        return False

    def access(self, address: int, size: int, written: int | None) -> int | None:
        """Serve a memory-mapped system register, and return its value; or `None` if it is none."""
        return None

    def tick(self) -> bool:
        """Let the system timer expire. Return whether it is set up to interrupt."""
        return False

    def take_interrupt(self, cpu: Cpu) -> None:
        """Enter the handler of an interrupt that is pending and enabled, if there is one."""


@final
@dataclass(frozen=True, eq=False)
class Core:
    """What the emulator must know beyond Ghidra's description of the instruction set.

    Attributes:
        name: As a report shows it.
        language: Ghidra's language id.
        registers: The registers whose transitions draw power.
        status: The other registers that a program can observe.
        hidden: Ghidra's own registers that carry a value from one instruction to the next. Any
            other register counts as a temporary of one instruction.
        spaces: Where each of the language's memory spaces lies among the ELF file's addresses.
        code_unit: Bytes per step of the program counter.
        fetch_bytes: Bytes per fetch. A skipped instruction takes a cycle for each of its fetches.
        cycles: Patterns for "mnemonic operands", and the cycles that they take beyond one for each
            memory access. The first match holds; without a match it is one cycle.
        refill_cycles: The further cycles of a taken branch.
        timing: Where these cycle counts are approximate, as a sentence for the report.
        correct: Given an instruction and the language's registers, corrects Ghidra's errors.
        encodings: The instructions that may run. The first match holds, and all else is refused.
            By default they are all that Ghidra decodes.
        add_conditions: Given consecutive instructions and the language's registers, adds the
            guards that some put on those after them.
        prefix_bytes: The length of an instruction that changes the meaning of the next, where a
            jump may lead to that next one.
        pipelining: Given an instruction and the next, the cycles to add where they overlap or
            stall. It applies only if the core `is_pipelined`.
        events: What draws power.
    """

    name: str
    language: str
    registers: tuple[str, ...]
    status: tuple[str, ...]
    spaces: Mapping[str, Region]
    code_unit: int
    fetch_bytes: int
    cycles: tuple[tuple[str, int], ...]
    refill_cycles: int
    timing: str
    calls: CallingConvention
    correct: Callable[[Instruction, Mapping[str, Varnode]], Instruction]
    system: Callable[[], System] = System
    hidden: tuple[str, ...] = ()
    encodings: tuple[Encoding, ...] = (Encoding("any", "." * 16),)
    add_conditions: Callable[
        [Iterator[Instruction], Mapping[str, Varnode]], Iterator[Instruction]
    ] = lambda instructions, _: instructions
    prefix_bytes: int = 0
    pipelining: Callable[[Instruction, Instruction | None], int] | None = None
    is_pipelined: bool = False
    events: Events = USUAL_EVENTS

    def variant(self, events: Events, is_pipelined: bool) -> Core:
        """Return the core with these fields. It is always one object, so code is lifted once."""
        return _variant(self, events, is_pipelined and self.pipelining is not None)

    @property
    def varnodes(self) -> Mapping[str, Varnode]:
        """Every register of the language, by name."""
        return _varnodes(self.language)

    @property
    def visible(self) -> tuple[str, ...]:
        """All registers that a program can observe: `registers`, then `status`."""
        return self.registers + self.status

    @cached_property
    def state_bytes(self) -> frozenset[int]:
        """The offsets in the register space that keep their values between instructions."""
        kept = (self.varnodes[name] for name in (*self.visible, *self.hidden))
        return frozenset(at for _, offset, size in kept for at in range(offset, offset + size))

    @cached_property
    def leaking_register_at(self) -> dict[int, Varnode]:
        """Maps each byte's offset in one of `registers` to that register."""
        leaking = (self.varnodes[name] for name in self.registers)
        return {each.offset + at: each for each in leaking for at in range(each.size)}

    def own_cycles(self, instruction: Instruction, following: Instruction | None) -> int:
        """Return the cycles of `instruction` without its memory accesses or a pipeline refill."""
        text = f"{instruction.mnemonic} {instruction.operands}"
        cycles = next((n for pattern, n in self.cycles if re.fullmatch(pattern, text)), 1)
        if self.is_pipelined and self.pipelining:
            return cycles + self.pipelining(instruction, following)
        return cycles


@cache
def _variant(core: Core, events: Events, is_pipelined: bool) -> Core:
    is_same = (events, is_pipelined) == (core.events, core.is_pipelined)
    return core if is_same else replace(core, events=events, is_pipelined=is_pipelined)


@cache
def _varnodes(language: str) -> dict[str, Varnode]:
    # A register that lies among the peripherals keeps its address; its core's `correct` moves it.
    registers = pypcode.Context(language).registers
    return {name: Varnode("register", each.offset, each.size) for name, each in registers.items()}
