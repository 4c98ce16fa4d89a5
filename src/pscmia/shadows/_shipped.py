"""A target that came in the user's own firmware."""

from pathlib import Path

from pscmia._errors import InputError
from pscmia.firmware import Hardening
from pscmia.firmware.external import Opened, RuntimeKind, open_application
from pscmia.models import Graph, with_fixed_scales
from pscmia.models.importers import as_classifier
from pscmia.run import Settings


def open_target(settings: Settings, path: Path) -> tuple[Opened, Graph]:
    """Return the firmware, which is known to boot, and its model."""
    opened = open_application(
        path,
        model=settings.model,
        entry=settings.entry,
        input=settings.input,
        output=settings.output,
        skip=settings.skip,
    )
    if isinstance(opened.graph, InputError):
        raise opened.graph
    if "board" in settings.model_fields_set and settings.board != opened.application.nearest_board:
        raise InputError("--board and --firmware both say what the chip is; leave out --board")
    if settings.harden and settings.hardening != Hardening.of(opened.harden):
        raise InputError(
            f"{path} is audited as it was built; leave out --harden, or build it again from "
            "`pscmia export --harden`"
        )
    graph = as_classifier(opened.graph, str(settings.trained_file))
    # Such a run-time holds multipliers in a form of its own, which cannot be found and replaced.
    if opened.application.harness.runtime is RuntimeKind.OTHER:
        graph = with_fixed_scales(graph)
    return opened._replace(application=opened.application.with_route()), graph


def shadow_count(settings: Settings) -> int:
    """Return the number of shadows: as many as are handed in, or else as the settings say."""
    shadows = len(settings.shadow_models) or settings.shadows
    if (built := len(settings.shadow_firmware)) not in (0, shadows):
        raise InputError(
            f"--shadow-firmware is given {built} time(s), and there are {shadows} shadows; give "
            "one file for each, in order, with the --shadows of `prepare`"
        )
    return shadows
