"""Trained models from elsewhere, as graphs. A new format is a module, and a line in `IMPORTERS`."""

from pscmia.importers._load import IMPORTERS, load_model

__all__ = ["IMPORTERS", "load_model"]
