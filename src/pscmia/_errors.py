"""The errors that pscmia raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """An error that the user can fix. Its message is one line, with the cause and the remedy."""


class EmulationError(RuntimeError):
    """The emulated program faulted, ran away or used an instruction that is not supported."""


class CaptureError(RuntimeError):
    """A scope or a board failed, in a way that a retry may fix."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Return the error message for an unknown `name`, suggesting the closest `known` one."""
    known = list(known)
    close = get_close_matches(name, known, n=1, cutoff=0.55)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return f"unknown {kind} {name!r}{hint}; use one of: {', '.join(known)}"
