"""Following a program through its traces, on every bench, and the loops that this finds."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from helpers import STM32F3, leave_two_shares, random_inputs, with_random_weights

from pscmia.acquisition import EmulatedSource
from pscmia.chips import BOARDS
from pscmia.firmware import Hardening, build_firmware, symbols
from pscmia.leakage import BENCHES
from pscmia.models import fully_connected
from pscmia.sca import LoopReader, ProgramModel, RepeatFeatures, clock_periods, stretches

pytestmark = pytest.mark.xdist_group("recovery")

HIDDEN, CLASSES = 24, 6
GRAPHS = [with_random_weights(fully_connected((16,), (HIDDEN,), CLASSES), seed) for seed in (0, 1)]
INPUTS = random_inputs(GRAPHS[0], 200)


@cache
def surveyed(board="stm32f3", harden=(), timing="default"):
    """The target's firmware, and the model of its program from one with other weights."""
    chip = BOARDS[board].on_bench(timing)
    target, other = (build_firmware(each, chip, Hardening.of(harden)) for each in GRAPHS)
    return target, ProgramModel.survey([other], INPUTS, CLASSES)


def captured(firmware, model, count=40, captures=1):
    source, parts = EmulatedSource(firmware, profiling=False), stretches(model.last_loops())
    traces = source.capture_stretches(INPUTS[:count], np.arange(count), parts, captures)
    return traces.reshape(count * captures, -1), np.cumsum([0, *source.stretch_samples(parts)])


def hidden_values(inputs):
    sums = inputs.astype(int) @ GRAPHS[0].weighted[0].weights.T.astype(int)
    shifts = np.array([[(max(int(each), 0) >> 7).bit_length()] for each in sums.max(axis=1)])
    return np.minimum((sums.clip(0) + (1 << shifts >> 1)) >> shifts, 127)


@pytest.mark.parametrize("bench", BENCHES)
@pytest.mark.parametrize("board", ["stm32f3", "xmega"])
def test_the_hidden_layers_hamming_weights_are_read_on_every_bench(board, bench):
    firmware, model = surveyed(board, timing=bench) if bench == "pipelined" else surveyed(board)
    firmware = replace(firmware, board=firmware.board.on_bench(bench))
    traces, edges = captured(firmware, model)
    reader = LoopReader.of_stretches(model, traces, edges, firmware.board.leakage.samples_a_cycle)
    table = reader.features(traces)[:, reader.layout.tables[HIDDEN]]
    table, truth = table - table.mean(axis=0), np.bitwise_count(hidden_values(INPUTS[:40]))
    known, truth = table.reshape(truth.size, -1), (truth - truth.mean(axis=0)).ravel()
    assert (truth - known @ np.linalg.lstsq(known, truth)[0]).var() < 0.2 * truth.var()


def test_all_code_of_an_inference_lies_in_functions_of_its_own_name():
    """Calls are followed by these symbols, and the AVR multiplies in assembly."""
    firmware = build_firmware(GRAPHS[0], BOARDS["xmega"], Hardening.of(["full"]))
    device = firmware.boot()
    steps = device.last_cycles(INPUTS[0], 10**7, with_steps=True).instructions
    functions = [device.machine.program.function_at(at) for at in np.unique(steps["address"])]
    assert None not in functions
    assert "__mulsi3" in {each.name for each in functions}


def test_a_window_is_followed_whatever_its_polarity_gain_and_end():
    firmware, model = surveyed()
    traces, edges = captured(firmware, model)
    direct = LoopReader.of_stretches(model, traces, edges, 4)
    changed = np.pad((1024 - np.float32(traces)) / 3000, ((0, 0), (0, 2001)), "reflect")[:, :-1998]
    window = LoopReader.of_window(model, changed, 4, direct.layout)
    assert np.abs(window.features(changed) - direct.features(traces)).mean() < 0.3


def test_noise_another_program_and_a_cut_trace_are_not_followed():
    (firmware, model), (other, its_model) = surveyed(), surveyed("xmega")
    noise = np.random.default_rng(0).normal(size=(40, 8000))
    assert LoopReader.of_window(model, noise, 4) is None
    assert LoopReader.of_window(model, captured(other, its_model)[0], 4) is None
    whole = captured(firmware, model)[0]
    assert LoopReader.of_window(model, whole, 4) is not None
    for cut in (whole[:, :-1500], whole[:, :8]):
        assert LoopReader.of_window(model, cut, 4) is None, "it lacks the logits"


@pytest.mark.parametrize("rate", [4, 105 / 72, 105 / 32, 7.3])
def test_the_clock_shows_as_a_line(rate):
    firmware, model = surveyed()
    board = replace(STM32F3, leakage=replace(STM32F3.leakage, samples_a_cycle=rate))
    traces, edges = captured(replace(firmware, board=board), model)
    found = min(clock_periods(traces), key=lambda each: abs(each - rate))
    assert found == pytest.approx(rate, rel=2e-4)
    assert LoopReader.of_stretches(model, traces, edges, found)


def test_a_phase_that_the_first_captures_never_meet_is_still_read():
    """At 35/24 samples a cycle, a capture meets only every other one of 48 phases."""
    firmware, model = surveyed()
    traces, edges = captured(replace(firmware, board=STM32F3.on_bench("asynchronous")), model, 120)
    equaliser = LoopReader.of_stretches(model, traces, edges, 35 / 24).decoder.equaliser
    is_odd = np.array([equaliser._places(each)[1][0] % 2 for each in traces], bool)
    first = traces[is_odd][:4]
    known = [np.outer(equaliser.values(each), [1, 0]) for each in first]
    refitted, _ = equaliser.refitted(first, known, [np.ones(len(each)) for each in known])
    other = traces[~is_odd][0]
    assert np.corrcoef(refitted.values(other), equaliser.values(other))[0, 1] > 0.95


@pytest.mark.parametrize("shares", [2, 3])
def test_two_shares_of_a_folded_layer_combine_to_its_zeros_and_three_do_not(shares, monkeypatch):
    if shares == 2:
        leave_two_shares(monkeypatch)
    firmware, model = surveyed.__wrapped__(harden=("full",))
    (dense,) = (each for each in model.last_loops() if each.is_folded)
    assert (dense.iterations, dense.passes, len(dense.cells)) == (HIDDEN, 3, 3 * CLASSES * HIDDEN)
    traces, edges = captured(firmware, model, count=60, captures=20)
    reader = LoopReader.of_stretches(model, traces, edges, 4)
    tables = reader.features(traces)[:, reader.layout.tables[HIDDEN]]
    features = RepeatFeatures.fit(tables, np.arange(1200) // 20, 20)(tables)
    is_zero = (hidden_values(INPUTS[:60]) == 0).ravel()

    def best_correlation(values):
        means = values.reshape(60, 20, HIDDEN, -1).mean(axis=1).reshape(len(is_zero), -1)
        return max(abs(np.corrcoef(each, is_zero)[0, 1]) for each in means.T if each.std())

    assert best_correlation(features) > 0.6 if shares == 2 else best_correlation(features) < 0.12
    assert best_correlation(tables) < 0.3, "averaging the captures leaves next to nothing"


@pytest.mark.parametrize("board", ["stm32f3", "xmega"])
def test_the_harsh_bench_adds_the_bus_and_the_overwritten_memory_to_each_access(board):
    plain = surveyed(board)[0]
    harsh = replace(plain, board=plain.board.on_bench("harsh"))
    devices = [each.boot() for each in (plain, harsh)]
    for device in devices:
        device.start(INPUTS[0])
    ram = plain.board.chip.ram
    memory = bytearray(devices[1].machine.memory(*ram))
    before, after = (each.machine.trace(symbols.END, registers=False) for each in devices)
    np.testing.assert_array_equal(before.accesses, after.accesses)
    added, bus, own = after.activity[:, 0].astype(int) - before.activity[:, 0], None, set()
    for cycle, address, size, is_write, value in after.accesses.tolist():
        expected = (value ^ (bus or 0)).bit_count()
        if is_write and ram.holds(address, size):
            place = slice(address - ram.start, address - ram.start + size)
            expected += (value ^ int.from_bytes(memory[place], "little")).bit_count()
            memory[place] = value.to_bytes(size, "little")
        # An instruction without a cycle of its own adds its operands to that of its access.
        own |= {int(np.sign(added[cycle] - expected))} if bus is not None else set()
        bus = value
    assert own in ({0}, {0, 1})
    assert np.delete(added, after.accesses["cycle"]).mean() > 0.5, "the operands leak too"
    while not any(each._libraries for each in devices[1].machine._translations.values()):
        devices[1].activity(INPUTS[0], len(added), 0)
    np.testing.assert_array_equal(devices[1].activity(INPUTS[0], len(added), 0), after.activity)
