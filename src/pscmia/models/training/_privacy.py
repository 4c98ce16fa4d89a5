"""The noise that DP-SGD needs, from the accountant of Gopi, Lee and Wutschitz."""

from functools import lru_cache
from threading import Lock

import numpy as np

from pscmia._errors import InputError
from pscmia._extras import optional

# The accountant's error, as a fraction of epsilon. It is taken off the budget.
_ERROR = 0.03
_LOCK = Lock()


def noise_multiplier(rate: float, steps: int, epsilon: float, delta: float) -> float:
    """Return the noise, in clipping norms, at which `steps` Poisson batches stay within epsilon."""
    with _LOCK:
        return _search(rate, steps, epsilon, delta)


@lru_cache
def _search(rate: float, steps: int, epsilon: float, delta: float) -> float:
    search = optional("prv_accountant.dpsgd", "dp").find_noise_multiplier
    try:
        # Its search tries noise so small that the sums overflow.
        with np.errstate(all="ignore"):
            return float(search(rate, steps, epsilon * (1 - _ERROR), delta, epsilon * _ERROR))
    except (RuntimeError, ValueError, OverflowError) as error:
        raise InputError(
            f"the accountant finds no noise for an epsilon of {epsilon} in {steps} steps; choose "
            "another dp_epsilon, or fewer epochs"
        ) from error
