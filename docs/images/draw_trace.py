"""Draw trace.png, the annotated trace in the docs, from the default audit's emulated traces.

Run: pscmia audit --seed 1 --out RUN && python docs/images/draw_trace.py RUN
"""

import sys
from pathlib import Path

import numpy as np
import zarr
from matplotlib.figure import Figure
from PIL import Image

import pscmia
from pscmia.sca import find_loops, localise

GREY, LEAK, LOOPS = "#444444", "#d55e00", ("#0072b2", "#009e73")
# The two loops of the last step, in the order in which the firmware runs them.
LOOP_NAMES = ("find the largest logit", "rescale each logit")


def profiling_windows(run):
    """Return the shadows' rows, and their traces cut to the window before the end of inference."""
    rows, length = (run.records.model != "target").to_numpy(), run.result.traces.window
    models = run.records.model[rows].unique()
    stores = [next(run.path.glob(f"traces/{model}-*.zarr")) for model in models]
    ends = np.concatenate([zarr.open_group(store, mode="r")["ends"][:] for store in stores])
    return rows, run.traces.take(rows).window(ends.astype(int) - length, length)


def label_span(axes, name, start, stop, height, colour):
    """Draw a named double arrow above `axes`."""
    place = axes.get_xaxis_transform()
    arrow = {"arrowstyle": "<->", "color": colour, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", (start, height), (stop, height), place, place, arrowprops=arrow)
    axes.text((start + stop) / 2, height + 0.03, name, transform=place, ha="center", color=colour)


def main(path):
    run = pscmia.open_run(path)
    rows, windows = profiling_windows(run)
    trace, found = windows.blocks[0].read()[0], run.result.localization
    divergence = localise(windows, run.records.member[rows].to_numpy(bool)).divergence
    templates = find_loops(windows, run.logits[rows]).templates

    figure = Figure(figsize=(10, 7.5), layout="constrained")
    whole, leak, close = figure.subplots(3, height_ratios=(3, 2, 3))
    figure.suptitle("One emulated trace: the FC model on the STM32F303")
    whole.plot(trace, color=GREY, linewidth=0.2)
    leak.plot(divergence, color=LEAK, linewidth=0.8)
    label_span(whole, f"the window: the last {len(trace):,} samples", 0, len(trace), 1.2, GREY)
    for index, layer in enumerate(each for each in found.layers if each.stop > found.window_start):
        start, stop = (max(at - found.window_start, 0) for at in (layer.start, layer.stop))
        place = whole.get_xaxis_transform()
        whole.text((start + stop) / 2, 1.03, layer.name, transform=place, ha="center")
        for axes in (whole, leak) if index % 2 else ():
            axes.axvspan(start, stop, color=GREY, alpha=0.12, linewidth=0)
    whole.set(xlim=(0, len(trace)), ylabel="Power (ADC codes)")
    leak.set(xlim=(0, len(trace)), ylim=(0, None), ylabel="Symmetric KL")
    leak.set_title("The leak: how far members and non-members differ", color=LEAK, fontsize=10)

    first = found.layers[-1].start - found.window_start - 100
    close.plot(np.arange(first, len(trace)), trace[first:], color=GREY, linewidth=0.6)
    loops = sorted(template.places(trace[None])[0].tolist() for template in templates)
    for name, colour, places in zip(LOOP_NAMES, LOOPS, loops, strict=True):
        stop = places[-1] + np.median(np.diff(places))
        label_span(close, f"loop: {name}", places[0], stop, 1.13, colour)
        for number, at in enumerate(places):
            close.axvline(at, color=colour, linewidth=1)
            close.text(at + 14, 1.02, number, transform=close.get_xaxis_transform(), color=colour)
    close.set(xlim=(first, len(trace)), ylabel="Power (ADC codes)")
    close.set_xlabel("Sample. The argmax, enlarged: each line marks one class's loop iteration.")

    out = Path(__file__).with_name("trace.png")
    figure.savefig(out, dpi=100)
    with Image.open(out) as image:
        small = image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(out, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
