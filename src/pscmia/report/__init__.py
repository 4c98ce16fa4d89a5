"""An audit's results as JSON, CSV, an HTML page and a terminal summary.

`pscmia.report.plots` is imported by name, since it loads Matplotlib.
"""

from pscmia.report._csv import csv_bytes, csv_text_cell
from pscmia.report._html import TEMPLATES, Curves, render_html
from pscmia.report._report import (
    Exposure,
    LayerSpan,
    LocalizationFigures,
    Report,
    ShadowFigures,
    Share,
    TargetFigures,
    TraceFigures,
)
from pscmia.report._terminal import summary

__all__ = [
    "TEMPLATES",
    "Curves",
    "Exposure",
    "LayerSpan",
    "LocalizationFigures",
    "Report",
    "ShadowFigures",
    "Share",
    "TargetFigures",
    "TraceFigures",
    "csv_bytes",
    "csv_text_cell",
    "render_html",
    "summary",
]
