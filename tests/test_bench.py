"""The power model and the emulated scope."""

from dataclasses import replace

import aes_traces
import numpy as np
import pytest
from helpers import PHYSICAL, STM32F3, paper_fc, random_inputs, real_data, with_random_weights

from pscmia.acquisition import EmulatedSource
from pscmia.chips import BOARDS
from pscmia.firmware import build_firmware
from pscmia.models import fully_connected
from pscmia.sca import EndTemplate
from pscmia.traces import Traces

LEAKAGE = STM32F3.leakage
each_board = pytest.mark.parametrize("name", PHYSICAL)


@each_board
def test_an_sbox_layer_leaks_as_the_real_one_does_within_25_percent(name):
    traces, plaintext, key = aes_traces.load(real_data(f"traces/aes/{name}.npz"))
    real = aes_traces.sbox_figures(traces, plaintext, key)
    emulated = aes_traces.emulated_figures(BOARDS[name], key[0])
    assert real.correlation > 0.8
    assert emulated.correlation == pytest.approx(real.correlation, rel=0.25)
    assert emulated.slope_to_noise == pytest.approx(real.slope_to_noise, rel=0.25)
    assert emulated.decay == pytest.approx(real.decay, rel=0.25)


@each_board
def test_the_constants_are_those_that_the_real_traces_give(name):
    real = aes_traces.load(real_data(f"traces/aes/{name}.npz"))
    assert BOARDS[name].leakage == aes_traces.calibrate(BOARDS[name], *real)


def test_a_pulse_has_the_stated_height_and_decay():
    activity = np.zeros((400, 2), np.uint8)
    quiet = LEAKAGE.waveform(activity)
    np.testing.assert_allclose(quiet[:4], LEAKAGE.mid_scale + np.array(LEAKAGE.clock), atol=1e-3)
    activity[300] = 10, 2
    pulse = (LEAKAGE.waveform(activity) - quiet)[1199:1208]
    height = 10 * LEAKAGE.data_gain + 2 * LEAKAGE.fetch_gain
    np.testing.assert_allclose(pulse, [0, *(height * LEAKAGE.decay ** np.arange(8))], atol=0.7)


def test_noise_has_the_stated_size_and_memory_and_is_new_in_each_capture():
    flat = np.full(4003, 500, np.float32)
    seeds = np.arange(400, dtype=np.uint64)
    noise = LEAKAGE.digitise(flat, np.full(400, 2), 4000, seeds) - 500.0
    expected = np.sqrt(np.square(LEAKAGE.white_noise) + LEAKAGE.slow_noise**2 + 1 / 12)
    np.testing.assert_allclose(noise.reshape(-1, 4).std(axis=0), np.roll(expected, -2), rtol=0.02)
    assert abs(noise.mean()) < 0.02
    lag = 4 * int(LEAKAGE.slow_cycles)
    remembered = (noise[:, lag:] * noise[:, :-lag]).mean()
    assert remembered == pytest.approx(LEAKAGE.slow_noise**2 / np.e, rel=0.15)
    assert abs((noise[1:] * noise[:-1]).mean()) < 0.03


def test_the_adc_clips_at_11_bits():
    wave = np.repeat(np.float32([-50, 3000]), 8)
    codes = LEAKAGE.digitise(wave, np.zeros(1, int), 16, np.ones(1, np.uint64))
    assert codes.tolist() == [[0] * 8 + [2047] * 8]


def test_a_burst_that_switches_every_fetched_bit_is_not_clipped():
    activity = np.zeros((600, 2), np.uint8)
    activity[300:400] = 16
    waveform = BOARDS["xmega"].leakage.waveform(activity)
    assert 0 < waveform.min() < waveform.max() < 2047


def test_the_most_repeats_fit_a_stored_sample():
    graph = with_random_weights(fully_connected((16,), (8,), 3))
    scope = EmulatedSource(build_firmware(graph, BOARDS["xmega"]), profiling=False)
    few, most = (scope.capture_end(random_inputs(graph, 1), np.arange(1), n).codes for n in (8, 64))
    assert np.corrcoef(few[0], most[0])[0, 1] > 0.99


@pytest.fixture(scope="module", params=PHYSICAL)
def setting(request):
    board, graph = BOARDS[request.param], paper_fc()
    return build_firmware(graph, board), random_inputs(graph, 60), np.arange(60)


def test_a_trace_depends_on_its_own_input_and_seed_alone(setting):
    firmware, inputs, seeds = setting
    scope = EmulatedSource(firmware, profiling=False)
    forwards, backwards = (
        scope.capture_end(inputs, seeds, 5),
        scope.capture_end(inputs[::-1], seeds[::-1], 5),
    )
    np.testing.assert_array_equal(forwards.codes, backwards.codes[::-1])
    assert forwards.ends is None
    assert 0 < forwards.codes.min() < forwards.codes.max() < 5 * 2047


def test_repeats_are_aligned_before_they_are_averaged(setting):
    firmware, inputs, seeds = setting
    board = firmware.board
    silent = replace(board, leakage=replace(board.leakage, white_noise=(0, 0, 0, 0), slow_noise=0))

    def mean_trace(board, repeats):
        scope = EmulatedSource(replace(firmware, board=board), profiling=False)
        return scope.capture_end(inputs, seeds, repeats).codes / repeats

    clean = mean_trace(silent, 1)
    single, averaged = ((mean_trace(board, repeats) - clean).std(axis=1) for repeats in (1, 5))
    np.testing.assert_allclose(single / averaged, np.sqrt(5), rtol=0.1)


@pytest.mark.parametrize("repeats", [1, 5])
def test_template_matching_finds_every_end_on_the_other_device(setting, repeats):
    firmware, inputs, seeds = setting
    board, own = firmware.board, EmulatedSource(firmware, profiling=True)
    profiling = own.capture_end(inputs[::-1], seeds + 100, repeats)
    target = EmulatedSource(firmware, profiling=False).capture_end(inputs, seeds, repeats)
    truth = own.capture_end(inputs, seeds, repeats)
    assert len(set(truth.ends)) > 30, "captures start at random"
    assert 1.01 < truth.codes.std() / target.codes.std() < 1.1, "the devices differ a little"
    template = EndTemplate(board.window).fit(Traces.from_array(profiling.codes), profiling.ends)
    starts, fit = template.window_starts(Traces.from_array(target.codes))
    assert fit.min() > 0.9
    np.testing.assert_array_equal(starts + board.window, truth.ends)


@each_board
def test_an_inference_shorter_than_the_window_is_captured(name):
    board, graph = BOARDS[name], with_random_weights(fully_connected((4,), (), 2))
    scope = EmulatedSource(build_firmware(graph, board), profiling=True)
    codes, ends = scope.capture_end(random_inputs(graph, 3), np.arange(3), 2)
    for trace, end in zip(codes, ends, strict=True):
        assert trace[end - 200 : end : 4].std() > 5 * trace[:200:4].std()
