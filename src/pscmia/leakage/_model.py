"""From switching activity to what a scope on the chip's supply records."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import ClassVar, NamedTuple, Self, final

import numpy as np
import scipy

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia._splitmix import STEP, mix
from pscmia.emulator import USUAL_EVENTS, Events

SAMPLES_A_CYCLE = 4
# A code is that of the 10-bit scope on which the boards were measured. The range is twice as wide,
# since other firmware draws larger peaks, for which a lab would turn the gain down.
_ADC_CODES = 2 << 10
_NORMAL_BITS = 12
_NORMAL = np.array(
    [NormalDist().inv_cdf((index + 0.5) / 2**_NORMAL_BITS) for index in range(2**_NORMAL_BITS)],
    np.float32,
)


class Ringing(NamedTuple):
    """A resonance of the supply: its `period` in quarter cycles, and its `decay` in each."""

    period: float
    decay: float

    def applied(self, waveform: Array) -> Array:
        """Return the waveform after a second-order low-pass filter, whose gain is 1 at 0 Hz."""
        poles = np.array([1, -2 * self.decay * np.cos(2 * np.pi / self.period), self.decay**2])
        level = waveform.mean()
        return np.asarray(level + scipy.signal.lfilter(poles.sum(), poles, waveform - level), "f4")


@final
@dataclass(frozen=True)
class LeakageModel:
    """A board's leakage and a scope's noise, in ADC codes. Tuples have a value per clock phase.

    Each cycle starts a pulse of `data_gain` x data bits + `fetch_gain` x fetch bits, which falls
    by `decay` per sample and adds to the tails of earlier pulses. The probe is AC-coupled.

    Attributes:
        clock: The waveform of the clock alone.
        coupling_cycles: The time constant of the AC coupling.
        white_noise: Standard deviation, independent from sample to sample.
        slow_noise: Standard deviation of an AR(1) noise with time constant `slow_cycles`.
        gain, offset: How this device differs from the one that was calibrated.
        board_difference: How far the attacker's own board is from this one, 1 being usual.
        ringing: A resonance, which changes the shape of every pulse.
        samples_a_cycle: The scope's rate. At any other than 4, it is not locked to the clock.
        pulse: Factors by which the pulse's shape within a cycle differs from a plain decay.
        events: What counts as data bits.
        pipelined: Whether a Cortex-M3's or M4's loads and stores overlap, as on the real chip.
    """

    data_gain: float
    fetch_gain: float
    decay: float
    clock: tuple[float, ...]
    coupling_cycles: float
    white_noise: tuple[float, ...]
    slow_noise: float
    slow_cycles: float
    gain: float = 1.0
    offset: float = 0.0
    board_difference: float = 1.0
    ringing: Ringing | None = None
    samples_a_cycle: float = SAMPLES_A_CYCLE
    pulse: tuple[float, ...] = (1,) * SAMPLES_A_CYCLE
    events: Events = USUAL_EVENTS
    pipelined: bool = False

    # The ADC's code for no signal.
    mid_scale: ClassVar = _ADC_CODES // 2

    @property
    def is_synchronous(self) -> bool:
        """Whether the scope samples in step with the clock."""
        return self.samples_a_cycle == SAMPLES_A_CYCLE

    def clone_device(self) -> Self:
        """Return the model of another board of the same make, such as the attacker profiles on.

        Only one board of each chip was measured, so the differences are assumptions, sized
        like the tolerances of a shunt resistor and a decoupling capacitor.
        """
        times = self.board_difference
        return replace(
            self,
            gain=self.gain * (1 + 0.03 * times),
            offset=self.offset + 2 * times,
            decay=self.decay ** (1 / (1 + 0.05 * times)),
        )

    def waveform(self, activity: Array) -> Array:
        """Return the noiseless ADC input for `Machine.record`'s activity, 4 values a cycle."""
        pulses = self._pulses(activity, slice(None))
        return self.ringing.applied(pulses) if self.ringing else pulses

    def _pulses(self, activity: Array, phases: slice) -> Array:
        shape, level = self.shape, self._levels
        gains = self.gain * self.data_gain, self.gain * self.fetch_gain
        tails = self.decay**SAMPLES_A_CYCLE, sum(shape) / SAMPLES_A_CYCLE
        return _pulses(
            activity, *gains, *tails, shape[phases], level[phases], 1 / self.coupling_cycles
        )

    @cached_property
    def shape(self) -> tuple[float, ...]:
        """A unit pulse's remaining height at each clock phase."""
        return tuple(float(factor * self.decay**phase) for phase, factor in enumerate(self.pulse))

    @cached_property
    def _levels(self) -> tuple[float, ...]:
        """The waveform without activity, at each clock phase."""
        return tuple(self.gain * each + self.offset + self.mid_scale for each in self.clock)

    @property
    def cycle_noise(self) -> float:
        """The white noise of a cycle's value, as `sample_cycles` takes it."""
        powers = (np.array(self.shape) / self.shape[1]) ** 2
        return float((powers / (np.array(self.white_noise) ** 2 + 1 / 12)).sum() ** -0.5)

    def sample_cycles(
        self, activity: Array, cycles_per_point: int, seed: int, points: Array
    ) -> None:
        """Fill `points` with one noisy capture, each point the mean of `cycles_per_point` cycles.

        A cycle's value is the inverse-variance weighted mean of its samples, on the scale of its
        second sample. Cycles past the end of `activity` are idle.
        """
        cycles = len(points) * cycles_per_point
        if len(activity) < cycles:
            activity = np.concatenate([activity, np.zeros((cycles - len(activity), 2), np.uint8)])
        white = self.cycle_noise / np.sqrt(cycles_per_point)
        rho = np.exp(-cycles_per_point / self.slow_cycles)
        waveform = self._pulses(activity[:cycles], slice(1, 2))
        _sample(waveform, np.uint64(seed), _NORMAL, white, self.slow_noise, rho, points)

    def digitise(self, waveform: Array, starts: Array, samples: int, seeds: Array) -> Array:
        """Return one noisy capture of `samples` uint16 codes for each of `starts` and `seeds`."""
        step, white = SAMPLES_A_CYCLE / self.samples_a_cycle, np.array(self.white_noise, np.float32)
        if starts.min() < 0 or (starts.max() + samples) * step > len(waveform):
            raise ValueError(f"the waveform has {len(waveform)} values, too few for the captures")
        if not self.is_synchronous:
            # Each capture begins at its own phase of the clock, and samples meet all phases.
            firsts = starts + (seeds >> np.uint64(32)) / 2**32
            waveform = _interpolated(waveform, firsts, samples, step).ravel()
            starts, white[:] = samples * np.arange(len(starts)), np.sqrt(np.mean(white**2))
        rho = np.exp(-step / self.slow_cycles)
        return _digitise(waveform, starts, samples, seeds, _NORMAL, white, self.slow_noise, rho)


@kernel
def _pulses(
    activity: Array,
    data_gain: float,
    fetch_gain: float,
    carry: float,
    area: float,
    shape: tuple[float, ...],
    level: tuple[float, ...],
    coupling: float,
) -> Array:
    cycles = len(activity)
    result = np.empty(cycles * len(shape), np.float32)
    # The coupling starts out settled on the first cycles' activity.
    first = activity[: int(1 / coupling) + 1]
    height = (data_gain * first[:, 0].mean() + fetch_gain * first[:, 1].mean()) / (1 - carry)
    blocked = height * area
    for cycle in range(cycles):
        height = height * carry + (data_gain * activity[cycle, 0] + fetch_gain * activity[cycle, 1])
        blocked = blocked * (1 - coupling) + height * (area * coupling)
        for phase in range(len(shape)):
            result[len(shape) * cycle + phase] = height * shape[phase] + level[phase] - blocked
    return result


@kernel
def _interpolated(waveform: Array, firsts: Array, samples: int, step: float) -> Array:
    """Return for each of `firsts` so many samples of the waveform, `step` of its values apart."""
    result, last = np.empty((len(firsts), samples), np.float32), np.uint64(len(waveform) - 1)
    for capture, first in enumerate(firsts):
        for sample in range(samples):
            time = (first + sample) * step
            at = min(np.uint64(np.int64(time)), last)
            rise = waveform[min(at + np.uint64(1), last)] - waveform[at]
            result[capture, sample] = waveform[at] + rise * np.float32(time - np.int64(time))
    return result


@kernel
def _digitise(
    waveform: Array,
    starts: Array,
    samples: int,
    seeds: Array,
    normal: Array,
    white: Array,
    slow_noise: float,
    rho: float,
) -> Array:
    codes = np.empty((len(starts), samples), np.uint16)
    cycles = samples // SAMPLES_A_CYCLE + 2
    noise = np.empty(cycles * SAMPLES_A_CYCLE, np.float32)
    keep, innovation = np.float32(rho), np.float32(slow_noise * np.sqrt(1 - rho**2))
    mask = np.uint64(len(normal) - 1)
    for capture in range(len(starts)):
        state = np.uint64(seeds[capture])
        slow = np.float32(slow_noise) * normal[mix(state) & mask]
        for cycle in range(cycles):
            # One draw holds a cycle's four white values and its slow one.
            state += STEP
            bits = mix(state)
            slow = keep * slow + innovation * normal[bits & mask]
            for phase in range(SAMPLES_A_CYCLE):
                bits >>= np.uint64(_NORMAL_BITS)
                at = np.uint64(SAMPLES_A_CYCLE * cycle + phase)
                noise[at] = slow + white[phase] * normal[bits & mask]
        signal = waveform[starts[capture] :]
        in_phase, row = noise[starts[capture] % SAMPLES_A_CYCLE :], codes[capture]
        for sample in range(samples):
            code = np.int32(signal[sample] + in_phase[sample] + np.float32(0.5))
            row[sample] = min(max(code, np.int32(0)), np.int32(_ADC_CODES - 1))
    return codes


@kernel
def _sample(
    waveform: Array,
    state: np.uint64,
    normal: Array,
    white: float,
    slow_noise: float,
    rho: float,
    points: Array,
) -> None:
    width, mask = len(waveform) // len(points), np.uint64(len(normal) - 1)
    state, innovation = mix(state), slow_noise * np.sqrt(1 - rho**2)
    slow = slow_noise * normal[state & mask]
    for at in range(len(points)):
        state += STEP
        bits, total = mix(state), 0.0
        slow = rho * slow + innovation * normal[bits & mask]
        for cycle in range(at * width, (at + 1) * width):
            total += waveform[cycle]
        points[at] = total * (1 / width) + slow + white * normal[bits >> np.uint64(32) & mask]
