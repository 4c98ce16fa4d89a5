"""The firmware that ships: a user's ELF file, booted in the emulator and driven as it is."""

from pscmia.firmware.external._application import (
    Application as Application,
    Profile as Profile,
    about as about,
)
from pscmia.firmware.external._device import Place as Place
from pscmia.firmware.external._figures import (
    FirmwareFigures as FirmwareFigures,
    firmware_figures as firmware_figures,
)
from pscmia.firmware.external._harness import (
    Harness as Harness,
    ModelFile as ModelFile,
    Port as Port,
    RuntimeKind as RuntimeKind,
)
from pscmia.firmware.external._image import is_firmware as is_firmware, read_elf as read_elf
from pscmia.firmware.external._open import Opened as Opened, open_application as open_application
from pscmia.firmware.external._outputs import (
    check_outputs as check_outputs,
    within_rounding as within_rounding,
)
