"""The kernels of `_layer_kernels` as JAX functions that have a gradient.

They take and give planes (n, height, width, channels). `shape` is that of one record's result.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pscmia._arrays import Array
from pscmia.models._depthwise import repeated_taps
from pscmia.models._window import Window, patch_runs, tap_runs
from pscmia.models.training import _layer_kernels as kernels
from pscmia.models.training._descent import on_host


class _Kernels(NamedTuple):
    forwards: Callable[..., None]
    backwards: Callable[..., None]


def convolution(
    window: Window,
    shape: tuple[int, ...],
    bounds: tuple[float, float],
    filters: jax.Array,
    bias: jax.Array,
    x: jax.Array,
) -> jax.Array:
    """Return the layer's result. `filters` are (outputs, height, width, channels of a group)."""
    outputs, depth = len(filters), filters.shape[-1]
    groups, columns = x.shape[3] // depth, filters.reshape(outputs, -1).T
    if groups == 1:
        runs = patch_runs(window, x.shape[1:], shape)
        pair = _Kernels(kernels.convolve, kernels.convolve_back)
    elif depth == 1:
        x = jnp.repeat(x, outputs // groups, axis=3) if outputs > groups else x
        runs = tap_runs(window, x.shape[1:], shape)
        pair = _Kernels(kernels.depthwise, kernels.depthwise_back)
        columns = repeated_taps(columns, runs, jnp)
    else:
        one_group = partial(convolution, window, (*shape[:2], outputs // groups), bounds)
        parts = jnp.split(filters, groups), jnp.split(bias, groups), jnp.split(x, groups, axis=3)
        return jnp.concatenate(list(map(one_group, *parts, strict=True)), axis=3)
    bound = _Kernels(*(partial(each, runs, tuple(np.array(bounds, np.float32))) for each in pair))
    repeated = jnp.tile(bias, math.prod(shape[:2]))
    return _weighted(bound, columns, repeated, x.reshape(len(x), -1)).reshape(len(x), *shape)


def max_pool(window: Window, shape: tuple[int, ...], x: jax.Array) -> jax.Array:
    """Return the largest values under the window."""
    runs = tap_runs(window, x.shape[1:], shape)

    @jax.custom_vjp
    def pool(planes: jax.Array) -> jax.Array:
        sizes = [(len(planes), math.prod(shape))]
        return on_host(partial(kernels.max_pool, runs), sizes, planes)[0]

    def forwards(planes: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        return (result := pool(planes)), (planes, result)

    def backwards(saved: tuple[jax.Array, jax.Array], d_result: jax.Array) -> tuple[jax.Array, ...]:
        return on_host(partial(kernels.max_pool_back, runs), [saved[0].shape], *saved, d_result)

    pool.defvjp(forwards, backwards)
    return pool(x.reshape(len(x), -1)).reshape(len(x), *shape)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _weighted(pair: _Kernels, filters: jax.Array, bias: jax.Array, planes: jax.Array) -> jax.Array:
    return on_host(pair.forwards, [(len(planes), len(bias))], filters, bias, planes)[0]


def _weighted_forwards(pair: _Kernels, *operands: Any) -> tuple[jax.Array, tuple[Any, ...]]:
    """Only arrays can be saved, so an empty one says that the planes need a gradient."""
    filters, bias, planes = (each.value for each in operands)
    result = _weighted(pair, filters, bias, planes)
    return result, (filters, planes, result, jnp.zeros(0) if operands[2].perturbed else None)


def _weighted_backwards(
    pair: _Kernels, saved: tuple[Any, ...], d_result: jax.Array
) -> tuple[jax.Array | None, ...]:
    filters, planes, result, flag = saved
    shapes = [filters.shape, result.shape[1:], *[planes.shape] * (flag is not None)]

    unwanted = [np.empty((len(planes), 0), np.float32)] * (flag is None)

    def fill(*arrays: Array) -> None:
        pair.backwards(*arrays, *unwanted)

    return (*on_host(fill, shapes, filters, planes, result, d_result), None)[:3]


_weighted.defvjp(_weighted_forwards, _weighted_backwards, symbolic_zeros=True)
