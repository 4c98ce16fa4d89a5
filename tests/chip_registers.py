"""Models of each chip's clock, serial and GPIO registers, so that firmware can run from reset."""

from abc import ABC, abstractmethod
from collections import deque
from typing import ClassVar

from pscmia import EmulationError

# 7.37 MHz over 230,400 baud.
CYCLES_PER_BIT = 32


class Pins(ABC):
    """A chip's clock, serial and GPIO registers, as far as the firmware uses them.

    `incoming` are the bytes on their way to the chip, and `outgoing` those that it sent. Bytes pass
    and the trigger moves only once the clock, the pins and the baud rate are set up as on silicon.
    """

    after_reset: ClassVar[dict[int, int]]

    def __init__(self) -> None:
        self.incoming: deque[int] = deque()
        self.outgoing = bytearray()
        self.registers = dict(self.after_reset)

    @property
    @abstractmethod
    def trigger(self) -> bool:
        """Whether the chip drives its trigger pin high."""

    def read(self, address: int, size: int) -> int:
        """Return a register that holds what was written to it."""
        if address not in self.registers:
            raise EmulationError(f"the register at {address:#x} is not modelled")
        return self.registers[address]

    def write(self, address: int, size: int, value: int) -> None:
        """Set such a register."""
        Pins.read(self, address, size)
        self.registers[address] = value


_CR, _CFGR, _AHBENR, _APB2ENR = (0x4002_1000 + at for at in (0, 0x04, 0x14, 0x18))
_MODER, _ODR, _BSRR, _AFRH = (0x4800_0000 + at for at in (0, 0x14, 0x18, 0x24))
_CR1, _CR3, _BRR, _ISR, _RDR, _TDR = (0x4001_3800 + at for at in (0, 8, 0xC, 0x1C, 0x24, 0x28))


class Stm32f3Pins(Pins):
    after_reset: ClassVar = {_CR: 0x83, _AHBENR: 0x14, _MODER: 0xA800_0000} | dict.fromkeys(
        (_CFGR, _APB2ENR, _ODR, _AFRH, _CR1, _CR3, _BRR), 0
    )

    @property
    def trigger(self) -> bool:
        return self._field(_MODER, 24, 2) == 1 and self._field(_ODR, 12) == 1

    def read(self, address: int, size: int) -> int:
        if address == _ISR:
            return 0xC0 | self._has_byte << 5
        if address == _RDR:
            return self.incoming.popleft() if self._has_byte else 0
        value = super().read(address, size)
        if address == _CR:
            return value | self._clock_ready << 17
        return value | self._clock_external << 2 if address == _CFGR else value

    def write(self, address: int, size: int, value: int) -> None:
        if address >> 24 == _MODER >> 24 and not self._field(_AHBENR, 17):
            return
        if address >> 8 == _CR1 >> 8 and not self._field(_APB2ENR, 14):
            return
        if address == _BSRR:
            self.registers[_ODR] = self.registers[_ODR] & ~(value >> 16) | value & 0xFFFF
        elif address != _TDR:
            super().write(address, size, value)
        elif self._serial_works(pin=9, enable=3):
            self.outgoing.append(value & 0xFF)

    def _field(self, address: int, lowest: int, bits: int = 1) -> int:
        return self.registers[address] >> lowest & (1 << bits) - 1

    @property
    def _clock_ready(self) -> bool:
        # There is a clock on the pin, and no crystal: HSEON needs HSEBYP.
        return self.registers[_CR] & 0x5_0000 == 0x5_0000

    @property
    def _clock_external(self) -> bool:
        return self._clock_ready and self.registers[_CFGR] == 1

    @property
    def _has_byte(self) -> bool:
        return bool(self.incoming) and self._serial_works(pin=10, enable=2)

    def _serial_works(self, pin: int, enable: int) -> bool:
        routed = self._field(_MODER, 2 * pin, 2), self._field(_AFRH, 4 * (pin - 8), 4)
        enabled = self._field(_CR1, 0) & self._field(_CR1, enable) == 1
        timed = self._clock_external and self.registers[_BRR] == CYCLES_PER_BIT
        return routed == (2, 7) and enabled and timed


_CCP, _CLK_CTRL = 0x80_0034, 0x80_0040
_OSC_CTRL, _OSC_STATUS, _XOSCCTRL = range(0x80_0050, 0x80_0053)
_DIR_A, _OUT_A, _DIR_C, _OUT_C = 0x80_0600, 0x80_0604, 0x80_0640, 0x80_0644
_DATA, _STATUS, _CTRLB, _CTRLC, _BAUDCTRLA = (0x80_08A0 + at for at in (0, 1, 4, 5, 6))
# Each is followed by a register that sets bits in it, and by one that clears them.
_PORTS = (_DIR_A, _OUT_A, _DIR_C, _OUT_C)


class XmegaPins(Pins):
    after_reset: ClassVar = {_OSC_CTRL: 1, _CTRLC: 2} | dict.fromkeys(
        (_CCP, _CLK_CTRL, _XOSCCTRL, *_PORTS, _CTRLB, _BAUDCTRLA), 0
    )

    @property
    def trigger(self) -> bool:
        return bool(self.registers[_DIR_A] & self.registers[_OUT_A] & 1)

    def read(self, address: int, size: int) -> int:
        if address == _STATUS:
            return 0x20 | self._has_byte << 7
        if address == _DATA:
            return self.incoming.popleft() if self._has_byte else 0
        if address == _OSC_STATUS:
            return self.registers[_OSC_CTRL] & 1 | self._clock_ready << 3
        return super().read(address, size)

    def write(self, address: int, size: int, value: int) -> None:
        unlocked, self.registers[_CCP] = self.registers[_CCP] == 0xD8, 0
        if address - 1 in _PORTS:
            self.registers[address - 1] |= value
        elif address - 2 in _PORTS:
            self.registers[address - 2] &= ~value
        elif address == _DATA:
            if self._serial_works(enable=0x08) and self.registers[_DIR_C] & 0x08:
                self.outgoing.append(value)
        elif address != _CLK_CTRL or (unlocked and self._clock_ready):
            super().write(address, size, value)

    @property
    def _clock_ready(self) -> bool:
        # There is a clock on the pin, and no crystal.
        return bool(self.registers[_OSC_CTRL] & 0x08) and self.registers[_XOSCCTRL] == 0

    @property
    def _has_byte(self) -> bool:
        return bool(self.incoming) and self._serial_works(enable=0x10)

    def _serial_works(self, enable: int) -> bool:
        held = self.registers
        timed = held[_CLK_CTRL] == 3 and 16 * (held[_BAUDCTRLA] + 1) == CYCLES_PER_BIT
        return timed and held[_CTRLC] == 3 and bool(held[_CTRLB] & enable)


def pins_of(board):
    """Return the class that models the registers of a board."""
    return XmegaPins if board.chip.support == "avr" else Stm32f3Pins
