"""Compiled code is kept between processes, and no state of that cache changes a result."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import STM32F3

from pscmia._xla import compiled
from pscmia.firmware import _compile


def in_a_new_process(exponent, values):
    """Return the result, and whether it had to be compiled."""

    def powers(exponent, values):
        traced.append(exponent)
        return jnp.cumsum(values**exponent)

    traced = []
    return np.asarray(compiled(static=1)(powers)(exponent, values)).tolist(), bool(traced)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PSCMIA_CACHE", str(tmp_path))
    return tmp_path


def test_an_executable_is_reused_only_for_the_same_constants_and_shapes(folder):
    values = np.float32([1, 2, 3])
    assert in_a_new_process(2, values) == ([1, 5, 14], True)
    assert in_a_new_process(2, 2 * values) == ([4, 20, 56], False)
    assert in_a_new_process(3, values) == ([1, 9, 36], True)
    assert in_a_new_process(2, values[:2]) == ([1, 5], True)
    assert in_a_new_process(2, np.int32(values)) == ([1, 5, 14], True)


@pytest.mark.parametrize("fault", ["flipped", "cut", "shared", "blocked"])
def test_a_damaged_shared_or_unwritable_cache_is_not_used(folder, fault):
    values = np.float32([1, 2, 3])
    in_a_new_process(2, values)
    (file,) = folder.glob("xla/*")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    if fault == "shared":
        file.parent.chmod(0o777)
    elif fault == "blocked":
        file.parent.rename(folder / "gone")
        file.parent.touch(0o600)
    else:
        file.write_bytes(content if fault == "flipped" else content[:100])
    assert in_a_new_process(2, values) == ([1, 5, 14], True)
    assert in_a_new_process(2, values) == ([1, 5, 14], fault in ("shared", "blocked"))


def test_firmware_is_built_again_only_if_its_source_changes(folder, monkeypatch):
    source = {"main.c": b"int main(void) { return 1; }"}
    first = _compile.compile_program(STM32F3.chip, source)
    monkeypatch.setattr(_compile, "_built", lambda *_: b"built again")
    assert _compile.compile_program(STM32F3.chip, source) == first
    assert _compile.compile_program(STM32F3.chip, source, flags=["-O2"]) == b"built again"
    assert _compile.compile_program(STM32F3.chip, {"main.c": b"int main;"}) == b"built again"
