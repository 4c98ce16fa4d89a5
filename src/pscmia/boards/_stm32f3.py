"""The STM32F303RCT7 of the ChipWhisperer CW308 target."""

from typing import ClassVar, final

from pscmia.boards._board import Board
from pscmia.boards._pins import CYCLES_A_BIT, Pins
from pscmia.emulator import Bench
from pscmia.emulator.cortex_m4 import CORTEX_M4
from pscmia.firmware import Chip, MemoryMap, Region

_CR, _CFGR, _AHBENR, _APB2ENR = (0x4002_1000 + at for at in (0, 0x04, 0x14, 0x18))
_MODER, _ODR, _BSRR, _AFRH = (0x4800_0000 + at for at in (0, 0x14, 0x18, 0x24))
_CR1, _CR3, _BRR, _ISR, _RDR, _TDR = (0x4001_3800 + at for at in (0, 8, 0xC, 0x1C, 0x24, 0x28))


@final
class _Stm32f3Pins(Pins):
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
        timed = self._clock_external and self.registers[_BRR] == CYCLES_A_BIT
        return routed == (2, 7) and enabled and timed


STM32F3 = Board(
    chip=Chip(
        name="STM32F303",
        target="thumb-freestanding-eabi",
        cpu="cortex_m4",
        memory=MemoryMap(
            flash=Region(0x0800_0000, 256 * 1024),
            ram=Region(0x2000_0000, 40 * 1024),
            peripherals=Region(0x4000_0000, 0x2000_0000),
        ),
        support="cortex_m",
        driver="boards/stm32f3.c",
    ),
    core=CORTEX_M4,
    pins=_Stm32f3Pins,
    # As `calibration/calibrate.py` prints it for the real traces.
    bench=Bench(
        data_gain=-2.34,
        fetch_gain=-15.5,
        decay=0.804,
        clock=(-47.0, -5.6, 15.2, 5.8),
        coupling_cycles=90,
        white_noise=(2.84, 1.16, 3.56, 1.21),
        slow_noise=0.71,
        slow_cycles=32,
    ),
    window=20_000,
    programmer="STM32FProgrammer",
    reset_pin="nrst",
)
