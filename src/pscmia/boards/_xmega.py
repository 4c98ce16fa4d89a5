"""The ATxmega128D4 of the ChipWhisperer CW308 target."""

from typing import ClassVar, final

from pscmia.boards._board import Board
from pscmia.boards._pins import CYCLES_A_BIT, Pins
from pscmia.emulator import Bench
from pscmia.emulator.avr_xmega import AVR_XMEGA
from pscmia.firmware import Chip, MemoryMap, Region

_CCP, _CLK_CTRL = 0x80_0034, 0x80_0040
_OSC_CTRL, _OSC_STATUS, _XOSCCTRL = range(0x80_0050, 0x80_0053)
_DIR_A, _OUT_A, _DIR_C, _OUT_C = 0x80_0600, 0x80_0604, 0x80_0640, 0x80_0644
_DATA, _STATUS, _CTRLB, _CTRLC, _BAUDCTRLA = (0x80_08A0 + at for at in (0, 1, 4, 5, 6))
# Each is followed by a register that sets bits in it, and by one that clears them.
_PORTS = (_DIR_A, _OUT_A, _DIR_C, _OUT_C)


@final
class _XmegaPins(Pins):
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
        timed = held[_CLK_CTRL] == 3 and 16 * (held[_BAUDCTRLA] + 1) == CYCLES_A_BIT
        return timed and held[_CTRLC] == 3 and bool(held[_CTRLB] & enable)


XMEGA = Board(
    chip=Chip(
        name="ATxmega128D4",
        target="avr-freestanding",
        cpu="atxmega128d4",
        memory=MemoryMap(
            flash=Region(0, 128 * 1024),
            ram=Region(0x80_2000, 8 * 1024),
            peripherals=Region(0x80_0000, 0x1000),
        ),
        support="avr",
        driver="boards/xmega.c",
        # The kernels read weights with LPM, whose pointer has 16 bits.
        readable_flash=64 * 1024,
    ),
    core=AVR_XMEGA,
    pins=_XmegaPins,
    # As `calibration/calibrate.py` prints it for the real traces.
    bench=Bench(
        data_gain=-5.86,
        fetch_gain=-23.9,
        decay=0.811,
        clock=(-75.9, -7.4, -40.7, 19.9),
        coupling_cycles=91,
        white_noise=(6.1, 5.17, 4.6, 3.78),
        slow_noise=0.93,
        slow_cycles=256,
    ),
    window=10_000,
    programmer="XMEGAProgrammer",
    reset_pin="pdic",
)
