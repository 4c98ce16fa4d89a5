"""RISC-V's machine mode: control and status registers, `ecall`, and the timer's interrupt."""

from typing import final

from pscmia.emulator._calls import Cpu
from pscmia.emulator._core import System

REGISTERS = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(f"a{number}" for number in range(8)),
    *(f"s{number}" for number in range(2, 12)),
    *("t3", "t4", "t5", "t6"),
)

_ECALL, _MRET, _WFI = 0x0000_0073, 0x3020_0073, 0x1050_0073
_MSTATUS, _MIE, _MTVEC, _MEPC, _MCAUSE, _MIP = map(hex, (0x300, 0x304, 0x305, 0x341, 0x342, 0x344))
# `mcycle`, `cycle` and `time` leap at each read, so that a delay loop soon ends.
_COUNTERS, _COUNTER_STEP = ("0xb00", "0xc00", "0xc01"), 1 << 20
_ENABLED, _WAS_ENABLED, _FROM_MACHINE_MODE = 1 << 3, 1 << 7, 3 << 11
_TIMER, _ENVIRONMENT_CALL, _INTERRUPT = 7, 11, 1 << 31


@final
class RiscVSystem(System):
    """`registers` has each control and status register under its number in hex."""

    def execute(self, cpu: Cpu, encoding: int) -> bool:
        if encoding == _ECALL and self._get(_MTVEC):
            self._enter(cpu, _ENVIRONMENT_CALL)
        elif encoding == _MRET:
            status = self._get(_MSTATUS)
            enabled = _ENABLED * bool(status & _WAS_ENABLED)
            self.registers[_MSTATUS] = status & ~_ENABLED | enabled | _WAS_ENABLED
            cpu.pc = self._get(_MEPC)
        elif encoding == _WFI:
            self.tick()
            cpu.pc += 4
        elif encoding >> 12 & 3:
            self._exchange(cpu, encoding)
            cpu.pc += 4
        else:
            return False
        return True

    def _exchange(self, cpu: Cpu, encoding: int) -> None:
        """Carry out `csrrw`, `csrrs` or `csrrc`, with a register or with a number."""
        csr, source, kind = hex(encoding >> 20), encoding >> 15 & 31, encoding >> 12 & 7
        old, operand = self._get(csr), source if kind & 4 else cpu[REGISTERS[source]]
        new = (operand, old | operand, old & ~operand)[(kind & 3) - 1]
        self.registers[csr] = new + _COUNTER_STEP * (csr in _COUNTERS) & 0xFFFF_FFFF
        if destination := encoding >> 7 & 31:
            cpu[REGISTERS[destination]] = old

    def tick(self) -> bool:
        self.registers[_MIP] = self._get(_MIE) & 1 << _TIMER
        return bool(self.registers[_MIP])

    def take_interrupt(self, cpu: Cpu) -> None:
        if self._get(_MIP) & self._get(_MIE) & 1 << _TIMER and self._get(_MSTATUS) & _ENABLED:
            self.registers[_MIP] = 0
            self._enter(cpu, _INTERRUPT | _TIMER)

    def _enter(self, cpu: Cpu, cause: int) -> None:
        status, vector = self._get(_MSTATUS), self._get(_MTVEC)
        was_enabled = _WAS_ENABLED * bool(status & _ENABLED)
        status = status & ~(_ENABLED | _WAS_ENABLED) | was_enabled | _FROM_MACHINE_MODE
        self.registers |= {_MSTATUS: status, _MEPC: cpu.pc, _MCAUSE: cause}
        is_vectored = vector & 3 == 1 and cause & _INTERRUPT
        cpu.pc = (vector & ~3) + (4 * _TIMER if is_vectored else 0)

    def _get(self, csr: str) -> int:
        return self.registers.get(csr, 0)
