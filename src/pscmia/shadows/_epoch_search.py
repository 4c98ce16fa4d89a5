"""For how many epochs a shadow must train to be like a target that came trained."""

from collections.abc import Iterator
from typing import NamedTuple, final

_FIRST_EPOCHS, _MOST_EPOCHS, _MOST_STEPS = 4, 2048, 40_000
# Accuracies within so much count as equal.
_CLOSE = 0.01
_SAME_CONFIDENCE = 0.05
# A training of so many steps is long enough to try a shorter one at a higher learning rate.
_LONG_STEPS = 1500


class Mismatch(NamedTuple):
    """A shadow's accuracies and `confidence`, less the target's.

    A BitNetMCU header does not show how sure it is, and so gives no `confidence`.
    """

    train: float
    test: float
    confidence: float | None

    @property
    def accuracy(self) -> float:
        """The larger of the two gaps in accuracy."""
        return max(abs(self.train), abs(self.test))


@final
class EpochSearch:
    """Proposes numbers of epochs, for which the caller trains a shadow and fills `tried`.

    An epoch has `steps`, and the target has `train_accuracy`.
    """

    def __init__(self, steps: int, train_accuracy: float) -> None:
        self._most = max(min(_MOST_EPOCHS, _MOST_STEPS // steps), 2 * _FIRST_EPOCHS)
        self._steps, self._goal = steps, train_accuracy
        self.tried: dict[int, Mismatch] = {}

    @property
    def best(self) -> int:
        """The number of epochs at which the shadow matches the target best.

        Accuracy stops rising long before confidence does. So of lengths that match equally well,
        the one wins that is as sure as the target. Where that is unknown, the longest does: too
        long a training errs towards a leak.
        """

        def distance(epochs: int) -> float:
            confidence = self.tried[epochs].confidence
            return -epochs if confidence is None else abs(confidence)

        worst = {n: each.accuracy for n, each in sorted(self.tried.items())}
        return min((n for n in worst if worst[n] <= min(worst.values()) + _CLOSE), key=distance)

    @property
    def is_long(self) -> bool:
        """Whether the `best` training takes so long that a shorter one is worth a trial."""
        return self.best * self._steps >= _LONG_STEPS

    def is_as_good(self, other: Mismatch) -> bool:
        """Return whether a shadow that was trained in another way matches as well as the `best`."""
        best = self.tried[self.best]
        if other.confidence is None or best.confidence is None:
            return False
        is_as_sure = abs(other.confidence) <= abs(best.confidence) + _SAME_CONFIDENCE
        return is_as_sure and other.accuracy <= best.accuracy + _CLOSE

    def rounds(self) -> Iterator[list[int]]:
        """Yield two lengths at a time, whatever the number of cores, for the same result."""
        epochs = _FIRST_EPOCHS
        while epochs <= self._most:
            yield [each for each in (2 * epochs, epochs) if each <= self._most]
            if self._is_long_enough(max(self.tried)):
                break
            epochs *= 4
        while self.best == min(self.tried) > 1:
            yield [self.best // 2]
        train, _, confidence = self.tried[self.best]
        # A longer run cannot help a shadow that fits as well as the target, and is already surer.
        is_too_long = train > -_CLOSE and (confidence or 0) > 0
        around = {round(self.best * 2**half) for half in ((-0.5,) if is_too_long else (-0.5, 0.5))}
        yield sorted(each for each in around - self.tried.keys() if 1 <= each < self._most)

    def _is_long_enough(self, epochs: int) -> bool:
        train, _, confidence = self.tried[epochs]
        is_sure = confidence is None or confidence > -_SAME_CONFIDENCE
        # With all members right, only the confidence can still change.
        is_past = train + self._goal > 1 - _CLOSE and self.best < epochs
        return train > _CLOSE or (train > -_CLOSE and is_sure) or is_past
