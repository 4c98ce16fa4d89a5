"""A lower bound on the epsilon of any differential privacy that the device could have."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import final

import numpy as np
import scipy
from scipy.special import logit

from pscmia._arrays import Array

_FEWEST_GUESSES = 8


@final
@dataclass(frozen=True)
class Epsilon:
    """A lower bound on epsilon, from an `attack` that was `right` in so many `guesses`."""

    lower_bound: float
    attack: str
    guesses: int
    right: int


def epsilon_bound(scores: Mapping[str, Array], member: Array) -> Epsilon:
    """Return the bound that holds with 95% confidence, from one trained model.

    If each record was a member by the toss of a coin, then under epsilon-DP with delta = 0 no guess
    is right with a chance above e^epsilon / (1 + e^epsilon), whatever became of the others. The 5%
    are shared among the attacks, both ends of their scores, and 8, 16, 32... guesses.
    """
    sizes = _FEWEST_GUESSES << np.arange(max((len(member) // 2 // _FEWEST_GUESSES).bit_length(), 1))
    level, bounds = 0.05 / (2 * len(sizes) * len(scores)), []
    for name, values in scores.items():
        for confidence, truth in ((values, member), (-values, ~member)):
            for least in np.sort(confidence)[::-1][np.minimum(sizes, len(member)) - 1]:
                guesses, right = (
                    int((confidence >= least).sum()),
                    int(truth[confidence >= least].sum()),
                )
                chance = scipy.stats.beta.ppf(level, right, guesses - right + 1) if right else 0
                bounds.append(Epsilon(float(logit(max(chance, 0.5))), name, guesses, right))
    return max(bounds, key=lambda each: each.lower_bound)
