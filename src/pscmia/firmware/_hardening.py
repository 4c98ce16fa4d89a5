"""The countermeasures that the firmware can be built with."""

from collections.abc import Iterable
from typing import NamedTuple, Self

_MEANINGS = {
    "constant-time": ("constant_time",),
    "shuffle": ("shuffle",),
    "delay": ("delay",),
    # Its kernels have no branch on data, and would be pointless beside any that have.
    "mask": ("mask", "constant_time"),
    "full": ("mask", "constant_time", "shuffle"),
    "pad": ("pad",),
}
HARDENINGS = tuple(_MEANINGS)
SEED_BYTES = 16


class Hardening(NamedTuple):
    """`c/hardening.h` has a switch of each name."""

    constant_time: bool = False
    shuffle: bool = False
    delay: bool = False
    mask: bool = False
    pad: bool = False

    @classmethod
    def of(cls, names: Iterable[str]) -> Self:
        """Combine some of `HARDENINGS`."""
        return cls(**{switch: True for name in names for switch in _MEANINGS[name]})

    @property
    def is_random(self) -> bool:
        """Whether an inference needs a seed."""
        return self.shuffle or self.delay or self.mask


PLAIN = Hardening()
