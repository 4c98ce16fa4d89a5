"""`calibrated`, by an attacker who knows of the countermeasures."""

from contextlib import ExitStack
from dataclasses import replace
from typing import final

import numpy as np
from threadpoolctl import threadpool_limits

from pscmia._arrays import Array
from pscmia._parallel import joined, parallel_map
from pscmia._seeds import generator
from pscmia.attacks._attack import Candidates, Evidence, Extracted, Means
from pscmia.attacks._calibrated import Calibration
from pscmia.attacks._difficulty import centred, difficulty
from pscmia.attacks._kept import Kept, keep
from pscmia.attacks._localise import LONGEST_WINDOW
from pscmia.attacks._products import Terms, regressed
from pscmia.attacks._recovery import MOST_TURNS, Hint, read_logits
from pscmia.attacks._survey import find_windows, order_free_facts, surprises
from pscmia.attacks._turns import EXAMPLES, LoopTurns, find_loops, no_turns
from pscmia.traces import Traces

_SUMMARY_COMPONENTS = 12
_PAIRED_CLASSES = 10


def adapt(profiling: Candidates, target: Candidates, means: Means) -> Extracted:
    """Return what `recover_logits` does, and the summaries of all layers. It sees no membership."""
    from sklearn.utils.extmath import randomized_svd

    assert profiling.whole is not None
    assert target.whole is not None
    assert profiling.logits is not None
    usual, whole = difficulty(profiling, means)[..., 0].copy(), profiling.whole
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        candidates = find_windows(profiling, usual, means.seed)
        window = _best_window(profiling, candidates)
        kept = [
            stack.enter_context(keep(whole, window, profiling.models)),
            stack.enter_context(keep(target.whole, window, target.models)),
        ]
        terms, hints = _hints(profiling, kept, usual)
        windows = [each.window for each in kept]
        loops = _loops(windows[0], profiling) if candidates else None
        if loops:
            hints.append(_unshuffled(loops, windows, profiling, means.seed))
        known, asked = replace(profiling, traces=windows[0]), replace(target, traces=windows[1])
        read = read_logits(known, asked, means, loops or no_turns(usual.shape[1]), hints)
    del hints
    basis = randomized_svd(kept[0].summaries, _SUMMARY_COMPONENTS, random_state=0)[2].T
    features = [
        np.concatenate([logits, _for_each_class(each.summaries @ basis, usual)], axis=-1)
        for logits, each in zip(read, kept, strict=True)
    ]
    where = ", ".join(
        name
        for name, layer in zip(whole.names, whole.layers, strict=True)
        if layer.start < window.stop and window.start < layer.stop
    )
    return Extracted(features[0], features[1], _remark(where, bool(candidates), loops, terms))


def _best_window(profiling: Candidates, candidates: list[slice]) -> slice:
    """Return the one with the clearest loops. Without any, the end of the inference."""
    whole, first = profiling.whole, np.arange(len(profiling.labels)) < EXAMPLES
    assert whole is not None

    def worth(window: slice) -> float:
        loops = _loops(whole.read([window], first), profiling)
        return sum(anchor.worth for anchor in loops.anchors) if loops else 0

    if len(candidates) > 1:
        return max(candidates, key=worth)
    end = whole.layers[-1].stop
    return candidates[0] if candidates else slice(max(end - whole.window, 0), end)


def _loops(windows: Traces, profiling: Candidates) -> LoopTurns | None:
    assert profiling.whole is not None
    assert profiling.logits is not None
    by_cycle = profiling.whole.window < LONGEST_WINDOW
    return find_loops(windows, profiling.logits, any_order=True, by_cycle=by_cycle)


def _hints(profiling: Candidates, kept: list[Kept], usual: Array) -> tuple[Terms, list[Hint]]:
    """Regress each class's logit, sign and chance to win, and the order-free facts."""
    assert profiling.logits is not None
    logits, labels = profiling.logits, profiling.labels

    def sought(values: Array) -> Array:
        return np.hstack([order_free_facts(values, labels), values[:, :_PAIRED_CLASSES]])

    facts = surprises(sought(logits), sought(usual), profiling.models)
    terms = Terms.find(kept[0].centred, facts)

    def explaining(own: Kept) -> Traces:
        return own.centred.changed(
            lambda block, rows: np.hstack([terms.values(block), own.summaries[rows]]),
            len(terms.points) + terms.pairs.shape[1] + own.summaries.shape[1],
        )

    own = np.stack([centred(logits), logits > 0, logits == logits.max(axis=1)[:, None]], axis=-1)
    overall = order_free_facts(logits, labels)
    truth = np.hstack(
        [
            (own / (own.std(axis=(0, 1)) + 1e-9)).reshape(len(own), -1),
            overall / (overall.std(axis=0) + 1e-9),
        ]
    )
    count, (known, asked) = overall.shape[1], map(explaining, kept)
    answers = regressed(known, truth.astype(np.float32), asked)
    return terms, [
        [each[:, :-count].reshape(len(each), -1, 3) for each in answers],
        [_for_each_class(each[:, -count:], usual) for each in answers],
    ]


def _unshuffled(loops: LoopTurns, windows: list[Traces], profiling: Candidates, seed: int) -> Hint:
    """Return what each loop's turns say of each class, in whatever order they came."""
    from pscmia.attacks._network import fit_sorter

    assert profiling.logits is not None
    assert profiling.integers is not None
    logits, words = profiling.logits, profiling.integers.astype(np.int32)[..., None]
    bits = np.unpackbits(words.view(np.uint8), axis=-1).sum(axis=-1)
    truth = np.stack([each / (each.std() or 1) for each in (logits, bits - bits.mean())], axis=-1)
    chosen = (
        generator(seed, "sorter's records").permutation(len(logits)) < MOST_TURNS / logits.shape[1]
    )
    cut = windows[0].take(chosen).map(lambda block, _: loops.by_loop(block), "Cutting turns")
    known = truth[chosen].astype(np.float32)
    examples = [joined(iter(blocks), len(known)) for blocks in zip(*cut, strict=True)]
    sorters = list(parallel_map(lambda turns: fit_sorter(turns, known, seed), examples))
    del examples

    def sort(block: Array, _: slice) -> Array:
        said = [each(turns) for each, turns in zip(sorters, loops.by_loop(block), strict=True)]
        return np.concatenate(said, axis=-1)

    return [each.gather(sort, "Undoing any shuffle") for each in windows]


def _for_each_class(values: Array, usual: Array) -> Array:
    return np.broadcast_to(values[:, None], (len(values), usual.shape[1], values.shape[1]))


def _remark(where: str, is_found: bool, loops: LoopTurns | None, terms: Terms) -> str:
    window = (
        f"It chose a window in {where}"
        if is_found
        else f"No part followed the logits, so it took the end ({where})"
    )
    return (
        f"adaptive searched all that was captured. {window}, with "
        f"{len(loops.anchors) if loops else 0} loop(s) over the classes, {len(terms.points)} "
        f"point(s) that leak alone and {terms.pairs.shape[1]} pair(s) that leak together."
    )


@final
class Adaptive(Calibration):
    """It chooses its window from single captures of the whole inference, and realigns it."""

    sees = Evidence.POWER
    extract = staticmethod(adapt)
    surveys = True
