"""How a core's functions take their arguments, and find their way back."""

from dataclasses import dataclass
from typing import Protocol

from pscmia._arrays import Array

# Where a function that the host has called returns to. No chip has code there.
RETURNED = 0xEFFF_FFF0


class Cpu(Protocol):
    """A machine's registers and memory. Indexing reads and writes a register by name."""

    pc: int

    def __getitem__(self, register: str) -> int: ...

    def __setitem__(self, register: str, value: int) -> None: ...

    def memory(self, address: int, size: int) -> Array: ...

    def word(self, address: int) -> int: ...

    def set_word(self, address: int, value: int) -> None: ...


@dataclass(frozen=True)
class CallingConvention:
    """The registers that hold a function's arguments, its return address and the stack pointer.

    The first argument's register also holds the result. `code_bit` is set in return addresses.
    A result of 8 or 16 bits begins at the byte `short_result_at` of `result`.
    A core that keeps return addresses on the stack has a subclass.
    """

    arguments: tuple[str, ...]
    link_register: str
    stack_pointer: str
    code_bit: int = 0
    short_result_at: int = 0

    def stack_top(self, cpu: Cpu) -> int:
        """Return where the stack pointer points, as the ELF file counts addresses."""
        return cpu[self.stack_pointer]

    def result(self, cpu: Cpu) -> int:
        """Return the 32 bits that hold the result of the function that has just returned."""
        return cpu[self.arguments[0]]

    def return_address(self, cpu: Cpu) -> int:
        """Return where the function that is about to begin will return to."""
        return cpu[self.link_register] & ~1

    def set_return_address(self, cpu: Cpu, address: int) -> None:
        """Let the function that is about to begin return to `address`."""
        cpu[self.link_register] = address | self.code_bit

    def call(self, cpu: Cpu, function: int, *arguments: int) -> None:
        """Enter `function`, which will return to `RETURNED`."""
        for register, value in zip(self.arguments, arguments, strict=False):
            cpu[register] = value
        self.set_return_address(cpu, RETURNED)
        cpu.pc = function

    def return_zero(self, cpu: Cpu) -> None:
        """Let the function that is about to begin return 0 at once."""
        cpu[self.arguments[0]], cpu.pc = 0, self.return_address(cpu)
