"""The STM32F3's core and bench with room for larger models. No such board exists."""

from dataclasses import replace

from pscmia.chips._stm32f3 import STM32F3

_FLASH, _RAM, _ = _MEMORY = STM32F3.chip.memory

CORTEX_M4 = replace(
    STM32F3,
    chip=replace(
        STM32F3.chip,
        name="Cortex-M4",
        memory=_MEMORY._replace(
            flash=_FLASH._replace(size=2 << 20), ram=_RAM._replace(size=512 << 10)
        ),
    ),
    programmer=None,
)
