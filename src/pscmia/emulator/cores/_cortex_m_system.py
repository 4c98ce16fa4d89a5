"""A Cortex-M's reset, special registers, SysTick, and the exceptions that an RTOS needs.

Exceptions do not nest, and save the floating-point registers at once, never lazily. No peripheral
raises an interrupt, and nothing faults: neither the MPU nor a stack limit is enforced.
"""

from typing import final

import numpy as np

from pscmia._errors import EmulationError
from pscmia.emulator._calls import Cpu
from pscmia.emulator._core import System
from pscmia.emulator._memory_map import Region
from pscmia.emulator._program import Program
from pscmia.emulator.cores.thumb import FPCA, REGISTERS, RESERVED

_STACKED = ("r0", "r1", "r2", "r3", "r12", "lr")
_STACKED_FLOATS = (*(f"s{number}" for number in range(16)), "fpscr")
_FRAME_BYTES, _EXTENDED_FRAME_BYTES, _PADDED, _THUMB = 32, 104, 1 << 9, 1 << 24
_FLAG_BITS = {"NG": 31, "ZR": 30, "CY": 29, "OV": 28, "Q": 27}
_GE_BITS = {f"GE{lane + 1}": 16 + lane for lane in range(4)}
# The special registers by their number in MRS and MSR, with the bits that they have.
_SPECIAL = {
    10: ("msplim", ~7),
    11: ("psplim", ~7),
    16: ("primask", 1),
    17: ("basepri", 0xFF),
    19: ("faultmask", 1),
}
_LAST_PSR, _MSP, _PSP, _BASEPRI_MAX, _CONTROL = 7, 8, 9, 18, 20
_UNPRIVILEGED, _USES_PSP, _USES_FLOATS = 1, 2, 4
# FPSCR can ask for another rounding, flushing to zero, one NaN alone, or another half precision.
_OTHER_FLOAT_MODES = 0x07C0_0000

_SVCALL, _PENDSV, _SYSTICK = 11, 14, 15
_EXC_RETURN, _TO_PSP, _BASIC_FRAME = 0xFFFF_FF00, 1 << 2, 1 << 4

_PRIVATE_BUS = Region(0xE000_0000, 1 << 20)
_SYST_CSR, _SYST_RVR, _SYST_CVR = 0xE000_E010, 0xE000_E014, 0xE000_E018
_ICSR, _VTOR, _AIRCR, _DWT_CYCCNT = 0xE000_ED04, 0xE000_ED08, 0xE000_ED0C, 0xE000_1004
_FPCCR, _ASPEN, _LSPEN = 0xE000_EF34, 1 << 31, 1 << 30
_PRIORITIES = (Region(0xE000_E400, 496), Region(0xE000_ED18, 12))
# The ITM's first port is ready, CPUID names a Cortex-M4, and the MPU has eight regions.
_READ_ONLY = {0xE000_0000: 1, 0xE000_ED00: 0x410F_C241, 0xE000_ED90: 8 << 8}
_COUNTFLAG, _ENABLE_AND_TICKINT, _SYSRESETREQ = 1 << 16, 3, 4
_SET_PENDING = {_PENDSV: 1 << 28, _SYSTICK: 1 << 26}
# Counters leap at each read, so that a delay loop soon ends.
_CYCCNT_STEP = 1 << 20
_VECTOR_ALIGNMENT = 128


@final
class CortexMSystem(System):
    """`registers` has special registers by name, and memory-mapped ones by their hex address.

    The flags say whether the core has an unprivileged mode, and a floating-point unit.
    """

    def __init__(self, *, has_privilege: bool = True, has_floats: bool = True) -> None:
        super().__init__()
        self._control_bits = _UNPRIVILEGED * has_privilege | _USES_PSP | _USES_FLOATS * has_floats

    def reset(self, cpu: Cpu, program: Program) -> None:
        table = _vector_table(program)
        self._set(_FPCCR, _ASPEN | _LSPEN)
        cpu["lr"], cpu.pc = -1, program.entry
        if table is not None:
            self._set(_VTOR, table)
            cpu["sp"], cpu.pc = cpu.word(table), cpu.word(table + 4)

    def execute(self, cpu: Cpu, encoding: int) -> bool:
        second, first = divmod(encoding, 1 << 16)
        address, cpu.pc = cpu.pc, cpu.pc + (4 if second else 2)
        if not self._has_executed(cpu, first, second):
            cpu.pc = address
        return cpu.pc != address

    def _has_executed(self, cpu: Cpu, first: int, second: int) -> bool:
        if first & 0xFFEC == 0xB660:  # CPS
            for name, bit in (("faultmask", 1), ("primask", 2)):
                if first & bit and self._is_privileged:
                    self.registers[name] = first >> 4 & 1
        elif first >> 8 == 0xDF:  # SVC
            return self._enter(cpu, _SVCALL)
        elif first in (0xBF20, 0xBF30, 0xF3AF):  # WFE and WFI
            self.tick()
        elif first == 0xBEAB:  # Semihosting: the debugger reports success.
            cpu["r0"] = 0
        elif first == 0xF3EF:  # MRS
            cpu[REGISTERS[second >> 8 & 15]] = self._read_special(cpu, second & 0xFF)
        elif first & 0xFFF0 == 0xF380:  # MSR
            self._write_special(cpu, second & 0xFF, second >> 10, cpu[REGISTERS[first & 15]])
        elif first == 0xEEE1:  # VMSR
            cpu["fpscr"], cpu[FPCA] = cpu[REGISTERS[second >> 12]] & 0xF7C0_009F, 1
            return not cpu["fpscr"] & _OTHER_FLOAT_MODES
        else:
            return False
        return True

    def _read_special(self, cpu: Cpu, number: int) -> int:
        if number <= _LAST_PSR:
            return (0 if number & 4 else _flags(cpu)) | (self._get("ipsr") if number & 1 else 0)
        if number == _CONTROL:
            return self._get("control") | _USES_FLOATS * self._saves_floats(cpu)
        if not self._is_privileged:
            return 0
        if number in (_MSP, _PSP):
            return cpu["sp"] if (number == _PSP) == self._is_on_psp else self._get("other_sp")
        return self._get("basepri" if number == _BASEPRI_MAX else _SPECIAL[number][0])

    def _write_special(self, cpu: Cpu, number: int, mask: int, value: int) -> None:
        if number <= _LAST_PSR:
            if not number & 4:
                _set_flags(
                    cpu, value, (_FLAG_BITS if mask & 2 else {}) | (_GE_BITS if mask & 1 else {})
                )
        elif not self._is_privileged:
            return
        elif number in (_MSP, _PSP) and (number == _PSP) == self._is_on_psp:
            cpu["sp"] = value & ~3
        elif number in (_MSP, _PSP):
            self.registers["other_sp"] = value & ~3
        elif number == _CONTROL:
            value &= self._control_bits
            ipsr, cpu[FPCA] = self._get("ipsr"), bool(value & _USES_FLOATS)
            self._set_mode(cpu, ipsr, value & (_UNPRIVILEGED | _USES_PSP * (not ipsr)))
        elif number == _BASEPRI_MAX:
            if 0 < value & 0xFF < (self._get("basepri") or 256):
                self.registers["basepri"] = value & 0xFF
        else:
            name, bits = _SPECIAL[number]
            self.registers[name] = value & bits

    def access(self, address: int, size: int, written: int | None) -> int | None:
        if not _PRIVATE_BUS.holds(address, size):
            return None
        word, shift, mask = address & ~3, 8 * (address & 3), (1 << 8 * size) - 1
        if written is None:
            return self._read(word) >> shift & mask
        self._write(word, self._get(word) & ~(mask << shift) | written << shift)
        return 0

    def _read(self, address: int) -> int:
        value = self._get(address)
        if address == _SYST_CSR:
            return value | _COUNTFLAG * (value & 1)
        if address == _SYST_CVR:
            period = self._get(_SYST_RVR) + 1
            self._set(address, (value - period // 3 - 1) % period)
        if address == _DWT_CYCCNT:
            self._set(address, value + _CYCCNT_STEP)
        return _READ_ONLY.get(address, value | self._get("ipsr") if address == _ICSR else value)

    def _write(self, address: int, value: int) -> None:
        if address == _AIRCR and value & _SYSRESETREQ:
            raise EmulationError("the program asked for a system reset")
        if address == _ICSR:
            # Each bit that sets an exception pending lies above the one that clears it.
            value = (self._get(_ICSR) | value) & ~(value << 1) & sum(_SET_PENDING.values())
        if any(region.holds(address) for region in _PRIORITIES):
            value &= 0xF0F0_F0F0  # Most chips have four bits of priority, and FreeRTOS checks.
        self._set(address, value)

    def tick(self) -> bool:
        if self._get(_SYST_CSR) & _ENABLE_AND_TICKINT != _ENABLE_AND_TICKINT:
            return False
        self._write(_ICSR, _SET_PENDING[_SYSTICK])
        return True

    def take_interrupt(self, cpu: Cpu) -> None:
        pending = self._get(_ICSR)
        if pending and not any(map(self._get, ("ipsr", "primask", "faultmask", "basepri"))):
            exception = _PENDSV if pending & _SET_PENDING[_PENDSV] else _SYSTICK
            self._set(_ICSR, pending & ~_SET_PENDING[exception])
            self._enter(cpu, exception)

    def _enter(self, cpu: Cpu, exception: int) -> bool:
        if self._get("ipsr"):
            return False
        is_extended = self._saves_floats(cpu)
        frame = cpu["sp"] - (_EXTENDED_FRAME_BYTES if is_extended else _FRAME_BYTES) & ~7
        status = _flags(cpu) | _THUMB | _PADDED * (cpu["sp"] >> 2 & 1)
        floats = map(cpu.__getitem__, _STACKED_FLOATS if is_extended else ())
        for index, word in enumerate([*map(cpu.__getitem__, _STACKED), cpu.pc, status, *floats]):
            cpu.set_word(frame + 4 * index, word)
        cpu["sp"], cpu[FPCA], cpu[RESERVED] = frame, 0, 0
        cpu["lr"] = 0xFFFF_FFE9 | _TO_PSP * self._is_on_psp | _BASIC_FRAME * (not is_extended)
        self._set_mode(cpu, exception, self._get("control") & ~_USES_PSP)
        cpu.pc = cpu.word(self._get(_VTOR) + 4 * exception)
        return True

    def jump_outside(self, cpu: Cpu) -> bool:
        """Return from an exception."""
        if cpu.pc < _EXC_RETURN or not self._get("ipsr"):
            return False
        self._set_mode(cpu, 0, self._get("control") | _USES_PSP * bool(cpu.pc & _TO_PSP))
        cpu[FPCA] = is_extended = not cpu.pc & _BASIC_FRAME
        for index, name in enumerate(_STACKED_FLOATS if is_extended else ()):
            cpu[name] = cpu.word(cpu["sp"] + _FRAME_BYTES + 4 * index)
        *words, cpu.pc, status = (cpu.word(cpu["sp"] + at) for at in range(0, _FRAME_BYTES, 4))
        for name, word in zip(_STACKED, words, strict=True):
            cpu[name] = word
        _set_flags(cpu, status, _FLAG_BITS | _GE_BITS)
        size = _EXTENDED_FRAME_BYTES if is_extended else _FRAME_BYTES
        cpu["sp"], cpu[RESERVED] = cpu["sp"] + size + 4 * bool(status & _PADDED), 0
        return True

    def _saves_floats(self, cpu: Cpu) -> bool:
        return bool(cpu[FPCA] and self._get(_FPCCR) & _ASPEN)

    @property
    def _is_privileged(self) -> bool:
        return bool(self._get("ipsr")) or not self._get("control") & _UNPRIVILEGED

    @property
    def _is_on_psp(self) -> bool:
        return bool(self._get("control") & _USES_PSP)

    def _set_mode(self, cpu: Cpu, ipsr: int, control: int) -> None:
        if (control ^ self._get("control")) & _USES_PSP:
            cpu["sp"], self.registers["other_sp"] = self._get("other_sp"), cpu["sp"]
        self.registers |= {"ipsr": ipsr, "control": control}

    def _get(self, register: str | int) -> int:
        return self.registers.get(register if isinstance(register, str) else hex(register), 0)

    def _set(self, address: int, value: int) -> None:
        self.registers[hex(address)] = value & 0xFFFF_FFFF


def _flags(cpu: Cpu) -> int:
    return sum(cpu[name] << bit for name, bit in (_FLAG_BITS | _GE_BITS).items())


def _set_flags(cpu: Cpu, value: int, bits: dict[str, int]) -> None:
    for name, bit in bits.items():
        cpu[name] = value >> bit & 1


def _vector_table(program: Program) -> int | None:
    """Return the address of the words that look most like a stack's top and three handlers.

    A boot loader or a header may come first in flash, and the ELF file's entry may be unset.
    """
    handlers = {each.address | 1 for each in program.functions}
    found = []
    for start, content in program.image:
        words = np.frombuffer(content[: len(content) & ~3], "<u4")
        aligned = range(-start % _VECTOR_ALIGNMENT // 4, len(words), _VECTOR_ALIGNMENT // 4)
        for at in {0, *aligned}:
            stack, reset, nmi, hard_fault = [*words[at : at + 4].tolist(), 0, 0, 0, 0][:4]
            is_entry = reset == program.entry | 1
            if stack and stack % 4 == 0 and (is_entry or reset in handlers):
                has_faults = nmi in handlers and hard_fault in handlers
                found.append((not has_faults, not is_entry, start + 4 * at))
    best = min(found, default=(True, True, 0))
    return None if all(best[:2]) else int(best[2])
