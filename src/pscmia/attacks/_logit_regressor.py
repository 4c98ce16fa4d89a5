"""Recover a model's logits from its power traces, having seen the shadows' logits beside theirs."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Protocol, final

import numpy as np
from threadpoolctl import threadpool_limits

from pscmia._arrays import Array
from pscmia._seeds import generator
from pscmia.attacks._evidence import Evidence, PowerEvidence, ProfilingEvidence
from pscmia.attacks._references import ReferenceStatistic, centred, difficulty, margins
from pscmia.sca import ClassFeatures, PcaFeatures, find_loops
from pscmia.traces import Traces

# A network learns from at most so many loop iterations, which bounds its memory.
MOST_ITERATIONS = 160_000


class Output(IntEnum):
    """The columns of an estimate of a model's outputs, for one record and class."""

    LOGIT = 0
    MARGIN = 1
    LOG_ERROR_OF_LOGIT = 2
    LOG_ERROR_OF_MARGIN = 3
    CHANCE_TO_WIN = 4


def exact_outputs(logits: Array) -> Array:
    """Return the `Output` columns (n, classes, 5) that a perfect regressor would give."""
    logits, no_error = centred(logits), np.zeros_like(logits)
    wins = np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None]
    return np.stack([logits, margins(logits), no_error, no_error, wins], axis=-1, dtype=np.float32)


class OutputEstimator(Protocol):
    """Estimates a model's outputs from its traces. It is fitted with no membership.

    `fitted` holds the estimates for the profiling records, and `remark` is for the report.
    """

    fitted: Array
    remark: str

    def __init__(self, profiling: ProfilingEvidence) -> None: ...

    def predict(self, target: PowerEvidence) -> Array:
        """Return (n, classes, k), whose first columns are those of `Output`."""


@final
class LoopEstimator:
    """Finds the loops over the classes in the window, and regresses each logit on its iteration."""

    def __init__(self, profiling: ProfilingEvidence) -> None:
        traces, self.remark = profiling.captures.in_long_window(), ""
        with threadpool_limits(1):
            features: ClassFeatures | None = find_loops(traces, profiling.logits)
            if features is None:
                features = PcaFeatures(traces, profiling.logits, profiling.seed)
                self.remark = (
                    "No loop over the classes was found in the traces, so the calibrated attacks "
                    "read the logits from the whole window, which is weaker."
                )
        self._regressor = LogitRegressor(profiling, traces, features)
        self.fitted = self._regressor.fitted

    def predict(self, target: PowerEvidence) -> Array:
        return self._regressor.predict(target, target.captures.in_long_window())


@final
class LogitRegressor:
    """A network from the `features` of `traces` to the `Output` columns.

    The references' mean logits are its first guess, which the trace then corrects. `extra` are
    further inputs (n, classes, k). `fitted` holds the estimates for the profiling records.
    """

    def __init__(
        self,
        profiling: ProfilingEvidence,
        traces: Traces,
        features: ClassFeatures,
        extra: Sequence[Array] = (),
    ) -> None:
        from pscmia.attacks._networks import fit_regressor

        truth = exact_outputs(profiling.logits)[..., : Output.MARGIN + 1].copy()
        self._unit = truth[..., Output.LOGIT].std() or np.float32(1)
        self._features, seed, priors = features, profiling.seed, self._priors(profiling, extra)
        most = MOST_ITERATIONS / truth.shape[1]
        with threadpool_limits(1):
            # The names of random streams are part of the seed, so stored scores depend on them.
            chosen = generator(seed, "reader's records").permutation(len(truth)) < most
            examples = traces.take(chosen).gather(
                lambda block, rows: self._inputs(block, generator(seed, "boards", rows.start)),
                "Cutting out loops",
            )
            prior = np.concatenate([each[chosen] for each in priors], axis=-1)
            self._network = fit_regressor(examples, prior, truth[chosen] / self._unit, seed)
        del examples, prior
        self.fitted = self._apply(traces, priors)

    def predict(self, target: Evidence, traces: Traces, extra: Sequence[Array] = ()) -> Array:
        """Return the estimates for other records."""
        return self._apply(traces, self._priors(target, extra))

    def _priors(self, evidence: Evidence, extra: Sequence[Array]) -> list[Array]:
        return [
            difficulty(evidence)[..., : ReferenceStatistic.LOGIT_DEVIATION + 1] / self._unit,
            *extra,
        ]

    def _inputs(self, block: Array, rng: np.random.Generator | None = None) -> Array:
        """Return the features, and three columns for the class's place in the loop."""
        features = self._features(block, rng)
        place = np.arange(classes := features.shape[1])
        order = np.stack([place == 0, place == classes - 1, 2 * place / classes - 1], axis=-1)
        # Padded to a multiple of 32, since each width is compiled anew.
        padded = np.zeros((len(block), classes, -(-(features.shape[2] + 3) // 32) * 32), np.float32)
        padded[..., : features.shape[2]], padded[..., -3:] = features, order
        return padded

    def _apply(self, traces: Traces, priors: Sequence[Array]) -> Array:
        units = np.array([self._unit, self._unit, 1, 1, 1], "f4")

        def estimate(block: Array, rows: slice) -> Array:
            prior = np.concatenate([each[rows] for each in priors], axis=-1)
            return np.asarray(self._network(self._inputs(block), prior) * units)

        with threadpool_limits(1):
            return traces.gather(estimate, "Recovering logits")
