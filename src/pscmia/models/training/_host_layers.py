"""The CPU's convolution and max pool, as JAX functions that have a gradient.

They take and give planes (n, height, width, channels). `shape` is that of one record's result.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pscmia._arrays import Array
from pscmia.models._patches import convolve
from pscmia.models._window import Window, patches_of
from pscmia.models.training import _layer_kernels as kernels
from pscmia.models.training._descent import on_host


class _Layer(NamedTuple):
    """A convolution without its weights. `plane` is the shape of one record's input."""

    window: Window
    plane: tuple[int, ...]
    shape: tuple[int, ...]
    is_depthwise: bool
    bounds: tuple[float, float]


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
    if groups > 1 and depth > 1:
        one_group = partial(convolution, window, (*shape[:2], outputs // groups), bounds)
        parts = jnp.split(filters, groups), jnp.split(bias, groups), jnp.split(x, groups, axis=3)
        return jnp.concatenate(list(map(one_group, *parts, strict=True)), axis=3)
    x = jnp.repeat(x, outputs // groups, axis=3) if outputs > groups > 1 else x
    layer = _Layer(window, x.shape[1:], shape, groups > 1, bounds)
    repeated = jnp.tile(bias, math.prod(shape[:2]))
    return _weighted(layer, columns, repeated, x.reshape(len(x), -1)).reshape(len(x), *shape)


def max_pool(window: Window, shape: tuple[int, ...], x: jax.Array) -> jax.Array:
    """Return the largest values under the window."""
    patches = patches_of(window, x.shape[1:], shape, True)

    @jax.custom_vjp
    def pool(planes: jax.Array) -> jax.Array:
        sizes = [(len(planes), math.prod(shape))]
        return on_host(partial(kernels.max_pool, patches), sizes, planes)[0]

    def forwards(planes: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        return (result := pool(planes)), (planes, result)

    def backwards(saved: tuple[jax.Array, jax.Array], d_result: jax.Array) -> tuple[jax.Array, ...]:
        return on_host(partial(kernels.max_pool_back, patches), [saved[0].shape], *saved, d_result)

    pool.defvjp(forwards, backwards)
    return pool(x.reshape(len(x), -1)).reshape(len(x), *shape)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _weighted(layer: _Layer, filters: jax.Array, bias: jax.Array, planes: jax.Array) -> jax.Array:
    fill = partial(convolve, patches_of(*layer[:4]), np.array(layer.bounds, np.float32))
    return on_host(fill, [(len(planes), len(bias))], bias, filters, planes)[0]


def _weighted_forwards(layer: _Layer, *operands: Any) -> tuple[jax.Array, tuple[Any, ...]]:
    """Only arrays can be saved, so an empty one says that the planes need a gradient."""
    filters, bias, planes = (each.value for each in operands)
    result = _weighted(layer, filters, bias, planes)
    return result, (filters, planes, result, jnp.zeros(0) if operands[2].perturbed else None)


def _weighted_backwards(
    layer: _Layer, saved: tuple[Any, ...], d_result: jax.Array
) -> tuple[jax.Array | None, ...]:
    filters, planes, result, flag = saved
    shapes = [filters.shape, result.shape[1:], *[planes.shape] * (flag is not None)]
    fixed = patches_of(*layer[:4]), np.array(layer.bounds, np.float32)
    unwanted = [np.empty((len(planes), 0), np.float32)] * (flag is None)

    def fill(*arrays: Array) -> None:
        kernels.convolve_back(*fixed, *arrays, *unwanted)

    given = _reversed(layer, filters), planes, result, d_result
    return (*on_host(fill, shapes, *given), None)[:3]


def _reversed(layer: _Layer, filters: jax.Array) -> jax.Array:
    """Return `filters` (patch, outputs) as `convolve_back` takes them."""
    if layer.is_depthwise:
        return filters[:, None]
    # Without dilation, the pixels under one row of the window are adjacent.
    pixels = layer.window.size[1] if layer.window.dilation[1] == 1 else 1
    return filters.reshape(-1, pixels * layer.plane[2], filters.shape[1]).swapaxes(1, 2)


_weighted.defvjp(_weighted_forwards, _weighted_backwards, symbolic_zeros=True)
