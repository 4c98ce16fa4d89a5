"""The leakage model: from a chip's switching activity to what a scope records."""

from pscmia.leakage._model import SAMPLES_A_CYCLE as SAMPLES_A_CYCLE, LeakageModel as LeakageModel
