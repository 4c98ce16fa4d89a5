"""What a scope on a physical board offers. It is given firmware and inputs, and nothing else."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

from pscmia._arrays import Array
from pscmia._errors import CaptureError

_Result = TypeVar("_Result")

MOST_TRIES = 8
# Where the end of inference is known, so many samples are kept on each side of the paper's window.
MARGIN = 256


class Shot(NamedTuple):
    """One inference's `trace`, in any unit, and the `label` that the board answered.

    A sample that is out of the scope's range is infinite. Give `end`, the sample at which the
    trigger fell, only if the scope takes 4 samples a clock: the paper's window is then cut out.
    """

    trace: Array
    label: int
    end: int | None = None


@runtime_checkable
class TraceSource(Protocol):
    """A scope and a board. Either method may raise `CaptureError`, and is then called again."""

    def program(self, firmware: Path) -> None:
        """Flash the Intel HEX file `firmware`. The `.elf` file lies beside it."""

    def capture(self, record: Array) -> Shot:
        """Run one inference on the int8 `record`, and record it."""


def retried(action: Callable[[], _Result]) -> _Result:
    """Return the result of `action`, which may raise `CaptureError` a few times first."""
    for _ in range(MOST_TRIES - 1):
        try:
            return action()
        except CaptureError:
            continue
    return action()
