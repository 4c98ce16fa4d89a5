"""The boards that an audit can use. A new one is a module here, and a line in `BOARDS`."""

from pscmia.chips._board import Board as Board, Chip as Chip
from pscmia.chips._cortex_m4 import CORTEX_M4
from pscmia.chips._stm32f3 import STM32F3
from pscmia.chips._xmega import XMEGA

BOARDS: dict[str, Board] = {
    "stm32f3": STM32F3,
    "xmega": XMEGA,
    "cortex-m4": CORTEX_M4,
}
