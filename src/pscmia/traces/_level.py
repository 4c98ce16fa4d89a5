"""Bring every model's traces to the gain and the offset of the first model's."""

import numpy as np

from pscmia._arrays import Array


def levels(mean: Array, swing: Array, models: Array) -> tuple[Array, Array]:
    """Return a gain and an offset a trace, from each trace's `mean` and standard deviation.

    Those two follow the code and not the data, and a model's traces share one gain and one offset.
    Two boards differ by a few percent. A scaler fitted on one turns that into many standard
    deviations where its traces vary little, and an attack on the other then understates the leak.
    """
    group = np.unique(models, return_inverse=True)[1]
    mean, swing = (np.bincount(group, values) / np.bincount(group) for values in (mean, swing))
    gain = swing[group[0]] / swing
    return gain[group], (mean[group[0]] - gain * mean)[group]
