"""Compile this package's JAX functions once for each machine. Importing this loads JAX.

JAX's own persistent cache has no checksum, never replaces a damaged file, and is a setting of the
user's whole process. It also has to trace each function again before it finds its file.
"""

import atexit
import io
import os
import pickle
from collections.abc import Callable, Mapping
from functools import cache
from threading import Lock
from typing import Any, final

import jax
import llvmlite.binding as llvm
import numpy as np
from jax.experimental import serialize_executable

from pscmia._arrays import Array
from pscmia._user_cache import UserCache

# Keep each operation on one thread. A training step's arrays are small and the other cores train
# other models, so splitting an operation costs more in moving data than it gains.
_LOOP_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# A GPU would otherwise sum in any order, and a seed would not give the same model twice.
_GPU_OPTIONS = {"xla_gpu_deterministic_ops": True}
_BLOCK = 512
_CACHE = UserCache("xla", (".",), ("jax", "jaxlib", "optax"))

# JAX would take three quarters of a GPU's memory at once, and leave none to a second worker.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def compiled(
    *, static: int = 0, is_loop: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator like `jax.jit`, whose executables are kept in the user's cache.

    The first `static` arguments must hash and pickle. Another JAX function cannot call the result.
    """
    options = _LOOP_OPTIONS if is_loop else {}
    return lambda function: _Compiled(function, static, options)


def in_blocks(network: Callable[..., jax.Array], *inputs: Array) -> Array:
    """Run `network` on blocks of one size, so that it compiles once and rounds alike for all."""
    results = []
    for start in range(0, len(inputs[0]), _BLOCK):
        parts = (each[start : start + _BLOCK] for each in inputs)
        full = (e if len(e) == _BLOCK else np.resize(e, (_BLOCK, *e.shape[1:])) for e in parts)
        results.append(np.asarray(network(*full)))
    return np.concatenate(results)[: len(inputs[0])]


@final
class _Compiled:
    def __init__(
        self, function: Callable[..., Any], static: int, options: Mapping[str, str]
    ) -> None:
        self._function, self._static, self._options = function, static, dict(options)
        self._executables: dict[object, jax.stages.Compiled] = {}
        self._jitted, self._lock = jax.jit(function, static_argnums=range(static)), Lock()
        # An executable's callbacks keep modules alive, which pypcode reports as a leak on exit.
        atexit.register(self._executables.clear)

    def __call__(self, *arguments: Any) -> Any:
        # The cache is for JAX's first device, and a program that embeds pscmia may choose another.
        if jax.config.jax_default_device or jax.config.jax_disable_jit:
            return self._jitted(*arguments)
        fixed, arrays = arguments[: self._static], arguments[self._static :]
        leaves, tree = jax.tree.flatten(arrays)
        types = tuple((np.shape(each), getattr(each, "dtype", type(each))) for each in leaves)
        key = fixed, tree, types, jax.config.jax_enable_x64
        with self._lock:
            if (executable := self._executables.get(key)) is None:
                executable = self._executables[key] = self._executable(fixed, arrays, key[1:])
        return executable(*arrays)

    def _executable(
        self, fixed: tuple[Any, ...], arrays: tuple[Any, ...], types: object
    ) -> jax.stages.Compiled:
        name = self._function.__module__, self._function.__name__
        options = self._options if jax.devices()[0].platform == "cpu" else _GPU_OPTIONS
        key = name, _pickled(fixed), types, options, _machine(), _settings()
        if stored := _CACHE.load("executable", key):
            content, given, returned = pickle.loads(stored["pickle"].data)
            loaded: jax.stages.Compiled = serialize_executable.deserialize_and_load(
                content, given, returned, execution_devices=jax.devices()[:1]
            )
            return loaded
        lowered = self._jitted.lower(*fixed, *arrays)
        executable = lowered.compile(options)
        # A call back into Python is an address in this process.
        if "python_cpu_callback" not in lowered.as_text():
            content = pickle.dumps(serialize_executable.serialize(executable))
            _CACHE.store("executable", key, {"pickle": np.frombuffer(content, np.uint8)})
        return executable


def _pickled(value: object) -> bytes:
    """Return a pickle that does not depend on which equal parts are the same object."""
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.fast = True
    pickler.dump(value)
    return file.getvalue()


@cache
def _machine() -> tuple[str, ...]:
    device = jax.devices()[0]
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return device.device_kind, device.client.platform_version, *processor


def _settings() -> tuple[object, ...]:
    return os.environ.get("XLA_FLAGS"), sorted(jax.config.values.items())
