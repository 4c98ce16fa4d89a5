"""Trained models from elsewhere, as graphs. A new format is a module, and a line in `IMPORTERS`."""

from pscmia.models.importers._load import load_model as load_model
