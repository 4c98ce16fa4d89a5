"""Run a trained model on inputs, on the host or on an emulated chip."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError, unknown_name
from pscmia._files import write_atomically
from pscmia._parallel import parallel_map, worker_count
from pscmia.chips import BOARDS
from pscmia.data import reshaped
from pscmia.firmware import build_firmware
from pscmia.models import Graph, integer_logits
from pscmia.models.importers import load_model


@final
@dataclass(frozen=True)
class Inference:
    """The result of `infer`: raw integer `outputs`, and on a board the firmware's cost.

    `cycles` is the emulated mean of an inference.
    """

    outputs: Array
    cycles: float | None = None
    flash_bytes: int | None = None
    ram_bytes: int | None = None


def infer(
    model: str | os.PathLike[str],
    inputs: Array | str | os.PathLike[str],
    *,
    board: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Inference:
    """Run an int8 `.tflite`, a BitNetMCU `.h` or a run's `.npz` on an array or an `.npy` file.

    int8 inputs pass unchanged, and floats are quantised with a TFLite model's input scale.
    `out` is an `.npy` file for the outputs.
    """
    for source in (model, inputs) if out and Path(out).exists() else ():
        if (
            not isinstance(source, np.ndarray)
            and Path(str(out)).resolve() == Path(source).resolve()
        ):
            raise InputError(f"{out} is read by this command; choose another --out")
    result = _run(model, inputs, board)
    if out is not None:
        np.save(content := io.BytesIO(), result.outputs)
        write_atomically(Path(out), content.getvalue())
    return result


def _run(
    model: str | os.PathLike[str], inputs: Array | str | os.PathLike[str], board: str | None
) -> Inference:
    if board is not None and board not in BOARDS:
        raise InputError(unknown_name("board", board, BOARDS))
    graph = load_model(Path(model))
    given = inputs if isinstance(inputs, np.ndarray) else _read_npy(Path(inputs))
    codes = _codes(graph, given)
    # A TFLite tensor's batch of one is kept if the inputs have it.
    batch = (1,) * (given.shape[1:] == (1, *graph.input_shape))
    shape = (len(codes), *batch, -1)
    if board is None:
        return Inference(integer_logits(graph, codes).reshape(shape))
    firmware = build_firmware(graph, BOARDS[board])
    shares = np.array_split(codes, min(worker_count(), len(codes)))
    runs = parallel_map(lambda part: firmware.profile(part, graph.output_type), shares)
    outputs, cycles = map(np.concatenate, zip(*runs, strict=True))
    mean = float(cycles.sum(axis=1).mean())
    return Inference(outputs.reshape(shape), mean, firmware.flash_bytes, firmware.ram_bytes)


def _read_npy(path: Path) -> Array:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except Exception as error:  # NumPy raises errors of many kinds for a damaged header.
        raise InputError(f"{path} cannot be read ({error}); save it with numpy.save") from error


def _codes(graph: Graph, inputs: Array) -> Array:
    inputs = reshaped(inputs, graph.input_shape, resize=False)
    if inputs.dtype == np.int8:
        return inputs
    takes_floats = not graph.scheme.normalises_each_record
    if inputs.dtype.kind != "f" or not takes_floats:
        floats = ", or the floats that the model was trained on" if takes_floats else ""
        raise InputError(f"the inputs are {inputs.dtype}; give int8 as the chip takes it{floats}")
    if not np.isfinite(inputs).all():
        raise InputError("the inputs hold NaN or infinity; remove those records")
    return graph.scheme.input_codes(inputs)
