"""Compile this package's JAX functions once for each machine. Importing this loads JAX.

JAX's own persistent cache has no checksum, never replaces a damaged file, and is a setting of the
user's whole process. It also traces each function again, which takes a third of the time.
"""

import io
import os
import pickle
from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from threading import Lock
from typing import Any, cast, final

import jax
import llvmlite.binding as llvm
import numpy as np
from jax.experimental import serialize_executable

from pscmia._user_cache import UserCache

# Keep each operation on one thread. A training step's arrays are small and the other cores train
# other models, so splitting an operation costs more in moving data than it gains.
_LOOP_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_CACHE = UserCache("xla", ("models", "attacks"), ("jax", "jaxlib", "optax"))


def compiled[F: Callable[..., Any]](*, static: int = 0, is_loop: bool = False) -> Callable[[F], F]:
    """Return a decorator like `jax.jit`, whose executables are kept in the user's cache.

    The first `static` arguments must hash and pickle. Another JAX function cannot call the result.
    """
    options = _LOOP_OPTIONS if is_loop else {}
    return lambda function: cast(F, _Compiled(function, static, options))


@final
class _Compiled:
    def __init__(
        self, function: Callable[..., Any], static: int, options: Mapping[str, str]
    ) -> None:
        self._function, self._static, self._options = function, static, dict(options)
        self._executables: dict[Hashable, jax.stages.Compiled] = {}
        self._lock = Lock()

    def __call__(self, *arguments: Any) -> Any:
        fixed, arrays = arguments[: self._static], arguments[self._static :]
        leaves, tree = jax.tree.flatten(arrays)
        key = fixed, tree, tuple((np.shape(e), getattr(e, "dtype", type(e))) for e in leaves)
        with self._lock:
            if (executable := self._executables.get(key)) is None:
                executable = self._executables[key] = self._executable(fixed, arrays, key[1:])
        return executable(*arrays)

    def _executable(
        self, fixed: tuple[Any, ...], arrays: tuple[Any, ...], types: object
    ) -> jax.stages.Compiled:
        name = self._function.__module__, self._function.__name__
        key = name, _pickled(fixed), types, self._options, _machine(), _settings()
        if stored := _CACHE.load("executable", key):
            return serialize_executable.deserialize_and_load(
                *pickle.loads(stored["pickle"].data), execution_devices=jax.devices()[:1]
            )
        lowered = jax.jit(partial(self._function, *fixed)).lower(*arrays)
        executable = lowered.compile(self._options)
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
