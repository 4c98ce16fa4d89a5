"""The fixed-point arithmetic of TFLite Micro's reference kernels, on arrays of int64.

A number in the format Qi has i integer bits, and 31 - i after the point.
"""

import math

import numpy as np

from pscmia._arrays import Array

ONE = 2**31 - 1


def fixed(value: float, integer_bits: int = 0) -> int:
    """Return `value` in the format Q`integer_bits`, rounding half up."""
    return math.floor(math.ldexp(value, 31 - integer_bits) + 0.5)


def as_multiplier(value: float) -> tuple[int, int]:
    """Return m in Q0 and s, such that `value` is m x 2^s."""
    mantissa, shift = math.frexp(value)
    if fixed(mantissa) > ONE:
        mantissa, shift = mantissa / 2, shift + 1
    return (fixed(mantissa), shift) if shift >= -31 else (0, 0)


def product(a: Array | int, b: Array | int) -> Array:
    """Return a x b / 2^31, rounding half up."""
    return np.asarray((np.asarray(a, np.int64) * b + (1 << 30)) >> 31)


def halved(values: Array, times: Array | int) -> Array:
    """Return `values` / 2^`times`, rounding half away from zero."""
    return np.asarray(np.sign(values) * ((np.abs(values) + (np.int64(1) << times >> 1)) >> times))


def scaled(values: Array, multiplier: Array | int, shift: Array | int) -> Array:
    """Multiply by `as_multiplier`'s pair. It rounds twice, where desktop LiteRT rounds once."""
    raised = (values.astype(np.int64) << np.maximum(shift, 0)).astype(np.int32)
    return halved(product(raised, multiplier), np.maximum(np.negative(shift), 0))


def exp_of_negative(values: Array, integer_bits: int) -> Array:
    """Return exp(x) in Q0 for x <= 0: a polynomial within a quarter, then a factor a bit."""
    point = 31 - integer_bits
    within = (values & (1 << point - 2) - 1) - (1 << point - 2)
    # Taylor's series around -1/8.
    x = (within << integer_bits) + (1 << 28)
    square = product(x, x)
    higher = product(halved(product(square, square), 2) + product(square, x), fixed(1 / 3))
    centre = fixed(math.exp(-1 / 8))
    result = centre + product(centre, x + halved(higher + square, 1))
    for power in range(-2, min(integer_bits, 5)):
        has_bit = (within - values) >> point + power & 1
        result = np.where(has_bit, product(result, fixed(math.exp(-(2.0**power)))), result)
    return np.where(values == 0, ONE, result)


def reciprocal_of_one_plus(values: Array) -> Array:
    """Return 1 / (1 + x) in Q0 for x from 0 to 1, by three of Newton's steps in Q2."""
    half = (values + ONE + 1) >> 1
    guess = fixed(48 / 17, 2) + product(half, -fixed(32 / 17, 2))
    for _ in range(3):
        guess = guess + 4 * product(guess, fixed(1, 2) - product(half, guess))
    return np.asarray(np.minimum(2 * guess, ONE))
