"""Bring every model's traces to one gain and one offset, and limit what a glitch can weigh."""

import numpy as np

from pscmia._arrays import Array

# A trace counts towards its model's level if its standard deviation and its mean are this close
# to the median trace's, as a share of that deviation.
_TYPICAL = 0.25
# On a steady bench, nearly all are within so much.
_STEADY = 0.05
# Winsorising leaves so many times a sample's usual range on each side of it: 6.6 standard
# deviations from the mean of normal noise.
_RANGES = 1.5


def normalise_each_model(mean: Array, std: Array, models: Array) -> tuple[Array, Array]:
    """Return a gain and an offset a trace, from each trace's `mean` and standard deviation.

    Those two follow the code and not the data, and a model's traces share one gain and one offset:
    those that give them the first model's level. Two boards differ by a few percent. A scaler
    fitted on one turns that into many standard deviations where its traces vary little, and an
    attack on the other then understates the leak.
    """
    group = np.unique(models, return_inverse=True)[1]
    own = [group == number for number in range(group.max() + 1)]
    mean, std = np.array([_level(mean[rows], std[rows]) for rows in own]).T
    gain = std[group[0]] / std
    return gain[group], (mean[group[0]] - gain * mean)[group]


def normalise_each_trace(
    mean: Array, std: Array, gain: Array, offset: Array
) -> tuple[Array, Array]:
    """Return a gain and an offset for each trace by itself, given those of its model.

    Where the bench is steady, they are those. A trace's own would then only add noise.
    """
    mean, std = gain * mean + offset, gain * std
    usual_mean, usual_std = np.median(mean), np.median(std)
    wander = np.maximum(np.abs(mean - usual_mean), np.abs(std - usual_std)) / usual_std
    if np.quantile(wander, 0.95) < _STEADY:
        return gain, offset
    correction = usual_std / std
    return gain * correction, (offset - mean) * correction + usual_mean


def _level(mean: Array, std: Array) -> tuple[float, float]:
    """Return a model's usual mean and deviation, as averages over its typical traces."""

    def typical(values: Array) -> float:
        distance = np.abs(values - np.median(values))
        limit = max(_TYPICAL * np.median(std), 5 * np.median(distance))
        return float(values[distance <= limit].mean())

    return typical(mean), typical(std)


def winsorising_limits(examples: Array) -> Array:
    """Return the lowest and the highest value (2, samples) that a sample should count as.

    Beyond them, one trace could set a sample's variance. A value that is cut back to them is still
    extreme, so a rare leak stays visible.
    """
    ordered, cut = np.sort(examples, axis=0), max(len(examples) // 20, len(examples) > 8)
    low, high = ordered[cut], ordered[-1 - cut]
    margin = _RANGES * np.maximum(high - low, np.median(high - low))
    margin[margin == 0] = np.inf
    return np.array([low - margin, high + margin], np.float32)
