"""The fixed-point arithmetic of TFLite Micro's reference kernels, on arrays of int64.

A number in the format Qi has i integer bits, and 31 - i after the point.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.extending import register_jitable

from pscmia._arrays import Array
from pscmia._kernel import kernel

ONE = 2**31 - 1
# A sum shifts its operands left by this many bits before it brings them to a common scale.
ADD_BITS = 20


def to_fixed(value: float, integer_bits: int = 0) -> int:
    """Return `value` in the format Q`integer_bits`, rounding half up."""
    return math.floor(math.ldexp(value, 31 - integer_bits) + 0.5)


def quantise_multiplier(value: float) -> tuple[int, int]:
    """Return m in Q0 and s, such that `value` is m x 2^s."""
    mantissa, shift = math.frexp(value)
    if to_fixed(mantissa) > ONE:
        mantissa, shift = mantissa / 2, shift + 1
    return (to_fixed(mantissa), shift) if shift >= -31 else (0, 0)


def sum_multipliers(steps: Sequence[float], result: float) -> list[tuple[int, int]]:
    """Return the multiplier and the shift of each operand of a sum, and of the sum itself."""
    common = 2 * max(steps)
    factors = [*(step / common for step in steps), common / 2**ADD_BITS / result]
    return [quantise_multiplier(factor) for factor in factors]


@register_jitable
def high_multiply(a: Any, b: Any) -> Any:
    """Return a x b / 2^31, rounding half up: gemmlowp's `SaturatingRoundingDoublingHighMul`."""
    return (a * b + (1 << 30)) >> 31


@register_jitable
def rounding_shift(value: Any, bits: Any) -> Any:
    """Return `value` / 2^`bits`, rounding half away from zero: `RoundingDivideByPOT`."""
    return (value + (1 << bits >> 1) - (value < 0) * (bits > 0)) >> bits


def requantise(values: Array, multiplier: Array | int, shift: Array | int) -> Array:
    """Return `values` x `multiplier` x 2^`shift`. This rounds twice; desktop LiteRT, once."""
    pair = np.array([multiplier, shift], np.int64).reshape(2, -1)
    rows = np.ascontiguousarray(values, np.int32).reshape(-1, pair.shape[1])
    return _requantise(rows, *pair).reshape(values.shape)


@kernel
def _requantise(rows: Array, multipliers: Array, shifts: Array) -> Array:
    result = np.empty_like(rows)
    for row in range(len(rows)):
        for at in range(rows.shape[1]):
            raised = np.int32(rows[row, at] << max(shifts[at], 0))
            product = high_multiply(raised, multipliers[at])
            result[row, at] = rounding_shift(product, max(-shifts[at], 0))
    return result


@kernel
def sums_to_codes(
    sums: Array,
    bias: Array,
    multipliers: Array,
    shifts: Array,
    zero_point: int,
    limits: tuple[int, int],
) -> Array:
    """Return the int8 codes of `sums` (rows, outputs), which are whole numbers in floats."""
    codes, low, high = np.empty(sums.shape, np.int8), np.int32(limits[0]), np.int32(limits[1])
    for row in range(len(sums)):
        for at in range(sums.shape[1]):
            total = np.int32(np.int32(sums[row, at]) + bias[at])
            product = high_multiply(np.int32(total << max(shifts[at], 0)), multipliers[at])
            code = np.int32(rounding_shift(product, max(-shifts[at], 0)) + zero_point)
            codes[row, at] = min(max(code, low), high)
    return codes


def in_q4(centred: Array, step: float) -> tuple[Array, Array]:
    """Return `centred` x `step` in Q4, or zero where that does not fit; and where it fits."""
    multiplier, shift = quantise_multiplier(step * 2**27)
    fits = np.abs(centred) < math.floor(15 * 2.0 ** (27 - shift))
    return requantise(centred * fits, multiplier, shift), fits


def exp_of_negative(values: Array, integer_bits: int) -> Array:
    """Return exp(x) in Q0 for x <= 0: a polynomial of x mod 1/4, times a factor a higher bit."""
    point, values = 31 - integer_bits, values.astype(np.int64)
    within = (values & (1 << point - 2) - 1) - (1 << point - 2)
    # Taylor's series around -1/8.
    x = (within << integer_bits) + (1 << 28)
    square = high_multiply(x, x)
    cube, fourth = high_multiply(square, x), high_multiply(square, square)
    higher = high_multiply(rounding_shift(fourth, 2) + cube, to_fixed(1 / 3))
    centre = to_fixed(math.exp(-1 / 8))
    result = centre + high_multiply(centre, x + rounding_shift(higher + square, 1))
    for power in range(-2, min(integer_bits, 5)):
        has_bit = (within - values) >> point + power & 1
        result = np.where(has_bit, high_multiply(result, to_fixed(math.exp(-(2.0**power)))), result)
    return np.where(values == 0, ONE, result)


def reciprocal_of_one_plus(values: Array) -> Array:
    """Return 1 / (1 + x) in Q0 for x from 0 to 1, by three of Newton's steps in Q2."""
    half = (values + ONE + 1) >> 1
    guess = to_fixed(48 / 17, 2) + high_multiply(half, -to_fixed(32 / 17, 2))
    for _ in range(3):
        guess = guess + 4 * high_multiply(guess, to_fixed(1, 2) - high_multiply(half, guess))
    return np.asarray(np.minimum(2 * guess, ONE))
