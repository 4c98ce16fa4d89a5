"""A processor core, as data."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import final

import pypcode

from pscmia.emulator._memory_map import Region
from pscmia.emulator._pcode import Instruction, Varnode


@final
@dataclass(frozen=True, eq=False)
class Core:
    """What the translator must know beyond Ghidra's description of the instruction set.

    Attributes:
        language: Ghidra's language id.
        registers: The registers whose transitions draw power.
        status: The other registers that a program can observe.
        spaces: Where each of the language's memory spaces lies among the ELF file's addresses.
        code_unit: Bytes per step of the program counter.
        fetch_bytes: Bytes per fetch. A skipped instruction takes a cycle for each of its fetches.
        reset: Maps the start of the flash to the first address and the registers after a reset.
        cycles: Patterns for "mnemonic operands", and the cycles that they take beyond one for each
            memory access. The first match holds; without a match it is one cycle.
        refill_cycles: The further cycles of a taken branch.
        correct: Corrects an instruction that Ghidra describes wrongly.
        condition_proxy: For an instruction whose condition Ghidra drops, the encoding of a no-op
            of equal length. The no-op is lifted at the same address, and supplies the condition.
    """

    language: str
    registers: tuple[str, ...]
    status: tuple[str, ...]
    spaces: Mapping[str, Region]
    code_unit: int
    fetch_bytes: int
    reset: Callable[[bytes], tuple[int, dict[str, int]]]
    cycles: tuple[tuple[str, int], ...]
    refill_cycles: int
    correct: Callable[[Instruction], Instruction] = lambda instruction: instruction
    condition_proxy: Callable[[Instruction], bytes | None] = lambda _: None

    @cached_property
    def varnodes(self) -> dict[str, Varnode]:
        """Every register of the language, by name."""
        context = pypcode.Context(self.language)
        return {
            name: Varnode(register.space.name, register.offset, register.size)
            for name, register in context.registers.items()
        }

    @property
    def visible(self) -> tuple[str, ...]:
        """All registers that a program can observe: `registers`, then `status`."""
        return self.registers + self.status

    def own_cycles(self, instruction: Instruction) -> int:
        """Return the cycles of `instruction` without its memory accesses or a pipeline refill."""
        text = f"{instruction.mnemonic} {instruction.operands}"
        return next((n for pattern, n in self.cycles if re.fullmatch(pattern, text)), 1)
