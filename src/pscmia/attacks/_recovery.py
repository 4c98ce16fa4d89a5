"""Recover a model's logits from its power traces, having seen the shadows' logits beside theirs."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from pscmia._arrays import Array
from pscmia._seeds import generator
from pscmia.attacks._attack import Candidates, Extracted, Means
from pscmia.attacks._difficulty import centred, difficulty, margins
from pscmia.attacks._turns import Turns, WholeTrace, find_loops

# The network learns from at most so many turns, which bounds its memory.
MOST_TURNS = 160_000

# More features (n, classes, k) of the profiling records, and of the target's.
Hint: TypeAlias = Sequence[Array]


def exact(logits: Array) -> Array:
    """Return what a perfect `recover_logits` would give."""
    logits, no_error = centred(logits), np.zeros_like(logits)
    wins = np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None]
    return np.stack([logits, margins(logits), no_error, no_error, wins], axis=-1, dtype=np.float32)


def recover_logits(profiling: Candidates, target: Candidates, means: Means) -> Extracted:
    """Return for each record and class: the logit, its margin, their log errors, its chance to win.

    It sees the logits of the profiling records alone, and neither a label nor a membership.
    """
    assert profiling.traces is not None
    assert profiling.logits is not None
    with threadpool_limits(1):
        loops = find_loops(profiling.traces, profiling.logits)
        turns = loops or WholeTrace(profiling.traces, profiling.logits, means.seed)
    remark = (
        "No loop over the classes was found in the traces, so the calibrated attacks read the "
        "logits from the whole window, which is weaker."
    )
    return Extracted(*read_logits(profiling, target, means, turns), "" if loops else remark)


def read_logits(
    profiling: Candidates,
    target: Candidates,
    means: Means,
    turns: Turns,
    hints: Sequence[Hint] = (),
) -> tuple[Array, Array]:
    """Fit the reader on `turns`, and return what it makes of both sets of records."""
    from pscmia.attacks._network import fit_reader

    assert profiling.traces is not None
    assert profiling.logits is not None
    truth, seed = exact(profiling.logits)[..., :2].copy(), means.seed
    size, classes = truth[..., 0].std() or np.float32(1), truth.shape[1]
    place = np.arange(classes)
    order = np.stack([place == 0, place == classes - 1, 2 * place / classes - 1], axis=-1)
    # What the references say of an input is a first guess, which the trace then corrects.
    guesses = [difficulty(each, means)[..., :2] / size for each in (profiling, target)]

    def prior(side: int, rows: slice | Array) -> Array:
        return np.concatenate([each[side][rows] for each in (guesses, *hints)], axis=-1)

    def features(block: Array, rng: np.random.Generator | None = None) -> Array:
        seen = turns(block, rng)
        # Filled up to a few widths, since each width is compiled anew.
        filled = np.zeros((*seen.shape[:2], -(-(seen.shape[2] + 3) // 32) * 32), np.float32)
        filled[..., : seen.shape[2]], filled[..., -3:] = seen, order
        return filled

    def read_all(side: int, candidates: Candidates) -> Array:
        assert candidates.traces is not None
        units = np.array([size, size, 1, 1, 1], "f4")
        return candidates.traces.gather(
            lambda block, rows: read(features(block), prior(side, rows)) * units, "Reading logits"
        )

    with threadpool_limits(1):
        chosen = generator(seed, "reader's records").permutation(len(truth)) < MOST_TURNS / classes
        cut = profiling.traces.take(chosen).gather(
            lambda block, rows: features(block, generator(seed, "boards", rows.start)),
            "Cutting turns",
        )
        read = fit_reader(cut, prior(0, chosen), truth[chosen] / size, seed)
        del cut
        return read_all(0, profiling), read_all(1, target)
