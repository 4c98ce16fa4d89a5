"""The JAX functions with which training runs TFLite's layers."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from pscmia.models import int8
from pscmia.models._float_pass import Backend, LayerSpec, bias_name, clamped
from pscmia.models.training._host_layers import convolution, max_pool


def _convolve(spec: LayerSpec, filters: jax.Array, x: jax.Array) -> jax.Array:
    window, groups = spec.window, x.shape[3] // filters.shape[-1]
    assert window is not None
    margins, layout = window.margins(x.shape[1:3], spec.shape), ("NHWC", "OHWI", "NHWC")
    return jax.lax.conv_general_dilated(
        x, filters, window.stride, margins, None, window.dilation, layout, groups
    )


def _whole_layer(
    spec: LayerSpec, weights: Mapping[str, jax.Array], x: jax.Array
) -> jax.Array | None:
    """On a CPU, XLA's own convolution is up to 30 times slower inside a loop."""
    if spec.window is None or jax.default_backend() != "cpu":
        return None
    if spec.kind is int8.Filter:
        bias = weights.get(bias_name(spec.name), jnp.zeros(spec.shape[-1], jnp.float32))
        return convolution(spec.window, spec.shape, spec.bounds, weights[spec.name], bias, x)
    if spec.kind is int8.Pool and not spec.average:
        return jnp.asarray(clamped(jnp, max_pool(spec.window, spec.shape, x), spec.bounds))
    return None


JAX = Backend(jnp, _convolve, jax.nn.softmax, jax.nn.sigmoid, _whole_layer)
