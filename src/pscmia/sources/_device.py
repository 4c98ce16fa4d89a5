"""A model's firmware on an emulated chip."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar, final

import numpy as np

from pscmia._arrays import Array
from pscmia.boards import Board
from pscmia.emulator import BUDGET, Machine, Program, Wiring
from pscmia.firmware import symbols

_Result = TypeVar("_Result")

# In cycles. One layer of a model that fills 2 MB of flash may take far over the usual budget.
_LONGEST = 10**11


@final
class Device:
    """A chip that runs one inference at a time, each from the state that start-up left.

    The input goes straight into RAM, so the code for the clock and the serial port is passed over.
    """

    def __init__(self, board: Board, elf: bytes) -> None:
        program = Program.from_elf(elf)
        names = program.symbols
        layers = [name for i in range(len(names)) if (name := symbols.layer_start(i)) in names]
        self.marks = [*layers, symbols.END]
        self.machine = Machine(
            program,
            board.core,
            board.chip.memory,
            stops=[symbols.READY, *self.marks],
            peripherals=Wiring.DROP_WRITES,
            dead_ends=[symbols.MAIN, symbols.DONE],
        )
        self.machine.run(None)
        self.machine.jump(symbols.READY)
        self._ready = self.machine.snapshot()
        self._input = self.machine.variable(symbols.INPUT).view(np.int8)
        self._first_recorded, self._budget = len(layers) - 1, 0

    def load(self, record: Array) -> None:
        """Go back to the moment before an inference, with `record` as its input."""
        self.machine.restore(self._ready)
        self._input[:] = record.ravel()

    def by_layer(
        self, record: Array, run: Callable[[None], _Result]
    ) -> Iterator[tuple[int, _Result]]:
        """Yield each layer's index with the result of `run`, a method of `machine`, over it.

        Convolutions and pools take a turn for each channel.
        """
        self.load(record)
        self.machine.run(self.marks[0])
        while (mark := self.machine.stop) != symbols.END:
            yield self.marks.index(mark), run(None)

    def activity(self, record: Array, before: int, after: int) -> Array:
        """Return the activity of `before` cycles up to the end of inference, and `after` more."""
        while True:
            # Layers that end before the capture starts run without recording, which is faster.
            self.load(record)
            self.machine.run(self.marks[self._first_recorded], budget=_LONGEST)
            if not self._budget:
                start = self.machine.snapshot()
                self._budget = BUDGET + 2 * self.machine.run(symbols.END, budget=_LONGEST)
                self.machine.restore(start)
            inference = self.machine.record(symbols.END, budget=self._budget)[-before:]
            if len(inference) == before or self._first_recorded == 0:
                break
            self._first_recorded, self._budget = self._first_recorded - 1, 0
        # Before an inference that is shorter than the capture, the chip sleeps.
        activity = np.zeros((before + after, 2), np.uint8)
        activity[before - len(inference) : before] = inference
        activity[before:] = self.machine.record(symbols.DONE)[:after]
        return activity


def inference_profile(
    board: Board, elf: bytes, inputs: Array, kind: type[np.signedinteger[Any]] = np.int32
) -> tuple[Array, Array]:
    """Run `elf` on `inputs`; return its logits, and the cycles (inputs, layers) of each layer."""
    device = Device(board, elf)
    output = device.machine.variable(symbols.LOGITS).view(kind)
    logits = np.empty((len(inputs), len(output)), kind)
    cycles = np.zeros((len(inputs), len(device.marks) - 1), np.int64)
    for row, record in enumerate(inputs):
        for layer, taken in device.by_layer(record, partial(device.machine.run, budget=_LONGEST)):
            cycles[row, layer] += taken
        logits[row] = output
    return logits, cycles
