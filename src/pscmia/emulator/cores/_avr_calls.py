"""avr-gcc's calling convention, on a core whose return addresses take three bytes of the stack."""

from typing import final

from pscmia.emulator._calls import RETURNED, CallingConvention, Cpu
from pscmia.emulator._core import System

# An ELF file keeps the data space apart from the flash by this offset.
DATA_SPACE = 0x80_0000
_ADDRESS_BYTES = 3
# A return address counts 16-bit words, and so only this much of `RETURNED` fits on the stack.
_RETURNED_ON_STACK = RETURNED % (2 << 8 * _ADDRESS_BYTES)
# A result of 32 bits takes both. One of 8 or 16 bits lies in the second.
_RESULT = ("R23R22", "R25R24")


@final
class AvrCalls(CallingConvention):
    """The stack pointer points below the return address, which has its high byte first."""

    def stack_top(self, cpu: Cpu) -> int:
        return DATA_SPACE + cpu[self.stack_pointer]

    def result(self, cpu: Cpu) -> int:
        return cpu[_RESULT[0]] | cpu[_RESULT[1]] << 16

    def return_address(self, cpu: Cpu) -> int:
        address = 2 * int.from_bytes(self._on_stack(cpu))
        return RETURNED if address == _RETURNED_ON_STACK else address

    def set_return_address(self, cpu: Cpu, address: int) -> None:
        self._on_stack(cpu)[:] = (address // 2).to_bytes(4)[-_ADDRESS_BYTES:]

    def call(self, cpu: Cpu, function: int, *arguments: int) -> None:
        cpu[self.stack_pointer] -= _ADDRESS_BYTES
        super().call(cpu, function, *arguments)

    def return_zero(self, cpu: Cpu) -> None:
        super().return_zero(cpu)
        cpu[_RESULT[0]] = 0
        cpu[self.stack_pointer] += _ADDRESS_BYTES

    def _on_stack(self, cpu: Cpu) -> memoryview:
        return cpu.memory(self.stack_top(cpu) + 1, _ADDRESS_BYTES).data


@final
class AvrSystem(System):
    """Takes a function that the host has called back to `RETURNED`."""

    def jump_outside(self, cpu: Cpu) -> bool:
        if has_returned := cpu.pc == _RETURNED_ON_STACK:
            cpu.pc = RETURNED
        return has_returned
