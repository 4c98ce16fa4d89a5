"""A picture of a file's first traces."""

from pathlib import Path

from matplotlib.figure import Figure

from pscmia._arrays import Array
from pscmia._errors import InputError

_CLOSE_UP = 500


def plot_examples(examples: Array, traces: int, path: Path) -> None:
    """Draw the examples whole and close up, into a new `.png`, `.svg` or `.pdf` file."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf"):
        raise InputError(f"{path} must end in .png, .svg or .pdf")
    if path.exists():
        raise InputError(f"{path} exists, and will not be replaced; choose another name")
    figure = Figure(figsize=(10, 5), layout="constrained")
    whole, close = figure.subplots(2)
    samples = examples.shape[1]
    start = max(samples - _CLOSE_UP, 0) // 2
    near = range(start, min(start + _CLOSE_UP, samples))
    for row, trace in enumerate(examples):
        whole.plot(trace, linewidth=0.4, alpha=0.8)
        close.plot(near, trace[near], linewidth=0.8, label=f"trace {row}")
    whole.set(title=f"{traces:,} x {samples:,} samples", ylabel="Value")
    close.set(xlabel="Sample", ylabel="Value")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, format=kind, dpi=150)
