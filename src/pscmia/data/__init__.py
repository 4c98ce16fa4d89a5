"""Data sets, their preprocessing, and the split into target and shadows."""

from pscmia.data._dataset import Dataset
from pscmia.data._draw import apportion, training_rows
from pscmia.data._load import Reading, Source, load_dataset
from pscmia.data._members import members_text, read_members
from pscmia.data._preprocess import (
    PAPER_SIDE,
    full_scale,
    model_inputs,
    picture_size,
    reshaped,
    standard_inputs,
)
from pscmia.data._published import PUBLISHED
from pscmia.data._set_aside import SetAside, set_aside
from pscmia.data._split import TARGET, Partition, pair_order, shadow_name, split

__all__ = [
    "PAPER_SIDE",
    "PUBLISHED",
    "TARGET",
    "Dataset",
    "Partition",
    "Reading",
    "SetAside",
    "Source",
    "apportion",
    "full_scale",
    "load_dataset",
    "members_text",
    "model_inputs",
    "pair_order",
    "picture_size",
    "read_members",
    "reshaped",
    "set_aside",
    "shadow_name",
    "split",
    "standard_inputs",
    "training_rows",
]
