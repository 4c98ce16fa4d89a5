"""SplitMix64, for kernels that draw random bits: add `STEP` to a state, and `mix` it."""

import numpy as np

from pscmia._kernel import kernel

STEP = np.uint64(0x9E3779B97F4A7C15)


@kernel
def mix(bits: np.uint64) -> np.uint64:
    """Return 64 bits, each of which depends on all of `bits`."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
