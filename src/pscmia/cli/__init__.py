"""The `pscmia` command."""

from pscmia.cli._main import main as main
