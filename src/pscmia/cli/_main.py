"""Run a command, and turn each expected failure into one line and an exit status."""

import gc
import sys
from typing import NoReturn

import typer

from pscmia._errors import EmulationError, InputError
from pscmia.cli._commands import app

_FAULT = 1
_BAD_INPUT = 2


def main() -> None:
    """The entry point of `pscmia`."""
    # Imports and JIT compilation make millions of objects but few cycles, so collect less often.
    gc.set_threshold(100_000, 20, 20)
    try:
        sys.exit(app(prog_name="pscmia", standalone_mode=False))
    except InputError as error:
        _fail(str(error), _BAD_INPUT)
    except typer.TyperException as error:
        _fail(f"{error.format_message().rstrip('.')} (see `pscmia --help`)", _BAD_INPUT)
    except OSError as error:
        _fail(f"{error}; check the path, its permissions and the free space", _BAD_INPUT)
    except EmulationError as error:
        _fail(f"the emulation failed: {error}", _FAULT)


def _fail(message: str, status: int) -> NoReturn:
    line = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in message)
    print(f"pscmia: error: {line}", file=sys.stderr)
    sys.exit(status)
