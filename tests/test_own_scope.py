"""What `capture` does with a `TraceSource` that misbehaves."""

from collections import Counter

import numpy as np
import pytest
import zarr
from helpers import read_npz, save_noise

import pscmia
from pscmia import CaptureError, InputError, Shot
from pscmia.models import integer_logits
from pscmia.pipeline import RunFolder

WAVE = np.random.default_rng(0).normal(0, 5, 400)


class Scope:
    """Gives the right label, and what `change(shot, record, tries so far)` makes of a trace."""

    def __init__(self, change=lambda shot, *_: shot):
        self.change, self.tries, self.rng = change, Counter(), np.random.default_rng(0)
        self.buffer = np.empty(300)

    def program(self, firmware):
        self.graph = RunFolder(firmware.parents[1]).graph(firmware.stem)

    def capture(self, record):
        self.tries[record.tobytes()] += 1
        self.buffer[:] = WAVE[self.rng.integers(20) :][:300] + self.rng.normal(size=300)
        shot = Shot(self.buffer, int(integer_logits(self.graph, record[None]).argmax()))
        return self.change(shot, record, self.tries[record.tobytes()])


@pytest.fixture
def prepared(tmp_path):
    data = save_noise(tmp_path / "x.npz", each=20)
    return pscmia.prepare(data=data, out=tmp_path / "run", shadows=1, hidden=[8], repeats=4)


def time_out(*_):
    raise CaptureError("no trigger")


FAULTS = {
    "no trigger": time_out,
    "the board answered": lambda shot: shot._replace(label=1 - shot.label),
    "flat": lambda shot: shot._replace(trace=0 * shot.trace),
    "has NaN": lambda shot: shot._replace(trace=np.nan * shot.trace),
    "lacks 20,256 samples": lambda shot: shot._replace(end=100),
    "clips": lambda shot: shot._replace(trace=np.append(shot.trace[1:], np.inf)),
}


def test_faults_are_tried_again_and_repeats_are_aligned_and_kept_singly(prepared):
    faults = [*FAULTS.values(), lambda shot: shot._replace(trace=shot.trace[1:])]
    scope = Scope(lambda shot, _, tries: faults[tries - 2](shot) if 2 <= tries < 9 else shot)
    pscmia.capture(prepared, scope=scope)
    assert set(scope.tries.values()) == {4 + len(faults)}
    singles, store = sorted((prepared / "traces").glob("target-*"))
    singles, sums = zarr.open_array(singles, mode="r")[:], zarr.open_array(store / "codes")[:]
    assert singles.shape == (20, 4, 300)
    assert (singles[:, 0] != singles[:, 1]).all()
    # One capture's noise is 1, and three quarters of it are not in the mean.
    assert (sums / 4 - singles[:, 0]).std() == pytest.approx(0.75**0.5, abs=0.05)


@pytest.mark.parametrize("words", FAULTS)
def test_a_lasting_fault_stops_the_capture_with_its_cause(prepared, words):
    scope = Scope(lambda shot, *_: FAULTS[words](shot))
    with pytest.raises(InputError, match=f"stopped: .*{words}"):
        pscmia.capture(prepared, scope=scope)
    assert max(scope.tries.values()) <= 32


def test_a_record_that_always_clips_is_left_out_and_counted(prepared):
    chosen = read_npz(prepared / "inputs.npz")["inputs"][-1]
    scope = Scope(lambda shot, record, _: FAULTS["clips"](shot) if all(record == chosen) else shot)
    result = pscmia.analyze(pscmia.capture(prepared, scope=scope), attack="loss")
    assert (result.traces.left_out, result.traces.target) == ({"clipped": 1}, 19)


def test_records_that_a_broken_bench_clipped_are_captured_again(prepared):
    with pytest.raises(InputError, match="clips"):
        pscmia.capture(prepared, scope=Scope(lambda shot, *_: FAULTS["clips"](shot)))
    result = pscmia.analyze(pscmia.capture(prepared, scope=Scope()), attack="loss")
    assert result.traces.left_out == {}
