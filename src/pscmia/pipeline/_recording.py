"""The traces of all rows: screened, levelled and aligned without any membership."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self, final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia.attacks import EndTemplate
from pscmia.boards import BOARDS
from pscmia.pipeline._cache import Cache, code_key, content_key
from pscmia.pipeline._folder import RunFolder
from pscmia.pipeline._settings import Settings
from pscmia.readers import Problem, Screening, screen
from pscmia.traces import Traces, TraceStore, Waveform, cut, levels, misfits

# The common waveform is sought in so many traces, from so many places in the file.
_EXAMPLES = 128
_EXAMPLE_VALUES = 24_000_000
_EXAMPLE_PLACES = 8


@final
@dataclass(frozen=True)
class Recording:
    """`load(chosen)` gives the traces, as they are stored, at which the boolean `chosen` is true.

    `models` names each trace's model. `ends()` gives the ends of inference in the first model's
    traces, if a scope told them; the paper's `window` before each end is then kept. Otherwise
    traces are shifted on to their common waveform, and kept whole.
    """

    cache: Cache
    key: str
    source: Literal["emulated", "measured"]
    repeats: int
    models: Array
    load: Callable[[Array], Traces]
    ends: Callable[[], Array | None] = lambda: None
    window: int = 0
    screened: Screening | None = None

    @classmethod
    def of_run(
        cls,
        folder: RunFolder,
        settings: Settings,
        models: Array,
        provide: Callable[[Collection[str]], None] = lambda _: None,
    ) -> Self:
        """Return the folder's own traces. `provide(models)` may capture them before each read."""
        capture = folder.manifest.capture
        if capture is None or not capture.fits(folder.prepared.key, settings):
            raise InputError(f"{folder.path} has no traces for its settings; run `pscmia capture`")

        def stores(chosen: Array) -> dict[str, TraceStore]:
            names = [name for name in folder.prepared.models if (models[chosen] == name).any()]
            provide(names)
            return {
                name: TraceStore(folder.store_path(name, capture.stores[name])) for name in names
            }

        def load(chosen: Array) -> Traces:
            parts = {name: store.traces() for name, store in stores(chosen).items()}
            if len({part.samples for part in parts.values()}) > 1:
                lengths = ", ".join(f"{name} {part.samples:,}" for name, part in parts.items())
                raise InputError(f"the traces differ in length ({lengths}); capture them alike")
            return Traces.concatenate([*parts.values()]).take(chosen[np.isin(models, [*parts])])

        def ends() -> Array | None:
            (first,) = stores(models == models[0]).values()
            return first.ends() if first.has_ends else None

        window = BOARDS[settings.board].window
        key = content_key(capture.stores, models, capture.flashed, window, _code())
        return cls(folder.cache, key, capture.source, capture.repeats, models, load, ends, window)

    @classmethod
    def of_file(cls, cache: Cache, traces: Traces, models: Array) -> Self:
        """Return traces from elsewhere. Their key is a digest of all their samples."""
        parts = traces.map(lambda block, _: (content_key(block), screen(block)), "Checking")
        digests, screenings = zip(*parts, strict=True)
        key, screened = content_key(digests, models, _code()), Screening.joined(screenings)
        return cls(cache, key, "measured", 1, models, traces.take, screened=screened)

    @property
    def samples(self) -> int:
        """The length of a trace as it is stored."""
        return int(self._survey["samples"])

    @property
    def length(self) -> int:
        """The length of an aligned trace."""
        return len(self._survey["filling"])

    @property
    def ends_with_inference(self) -> bool:
        """Whether an aligned trace is the paper's window."""
        return bool(self._survey["is_window"])

    @property
    def problems(self) -> Array:
        """Each trace's `Problem`."""
        return self._survey["problems"]

    @property
    def starts(self) -> Array:
        """Where each stored trace's aligned part begins. That may be before the trace does."""
        return self._survey["starts"]

    def aligned(self, chosen: Array, span: slice = slice(None)) -> Traces:
        """Return the samples `span` of the `chosen` traces, aligned and at one level."""
        survey = self._survey
        starts, filling = survey["starts"][chosen] + (span.start or 0), survey["filling"][span]
        gain, offset = survey["gain"][chosen], survey["offset"][chosen]
        return self.load(chosen).changed(
            lambda block, rows: cut(block, starts[rows], filling, gain[rows], offset[rows]),
            len(filling),
        )

    @cached_property
    def _survey(self) -> Mapping[str, Array]:
        return self.cache.fetch("alignment", self.key, self._align)

    def _align(self) -> dict[str, Array]:
        stored, screened = self.load(np.ones(len(self.models), bool)), self.screened
        if screened is None:
            screened = Screening.joined(stored.map(lambda block, _: screen(block), "Checking"))
        problems, sound = screened.problem.copy(), screened.problem == Problem.NONE
        if not sound.any():
            counts = ", ".join(f"{n:,} {name}" for name, n in Problem.count(problems).items())
            raise InputError(f"no trace can be used ({counts}); check the scope's range and cables")
        starts, gain, offset = np.zeros(len(sound), np.int64), *np.zeros((2, len(sound)))
        models, traces = self.models[sound], stored.take(sound)
        gain[sound], offset[sound] = levels(screened.mean[sound], screened.swing[sound], models)
        ends = self.ends()
        if is_window := ends is not None and bool(sound[: len(ends)].any()):
            assert ends is not None
            first = traces.take(models == models[0])
            template = EndTemplate(self.window).fit(first, ends[sound[: len(ends)]])
            starts[sound], unalignable = template.window_starts(traces)
            filling = np.zeros(self.window, np.float32)
        else:
            starts[sound], unalignable, filling = _shifts(traces, gain[sound], offset[sound])
        problems[np.flatnonzero(sound)[unalignable]] = Problem.UNALIGNABLE
        found = {"problems": problems, "starts": starts, "gain": gain, "offset": offset}
        sizes = {"samples": np.array(stored.samples), "is_window": np.array(is_window)}
        return found | sizes | {"filling": filling}


def _code() -> str:
    return code_key("traces", "attacks", "readers", "pipeline")


def _shifts(traces: Traces, gain: Array, offset: Array) -> tuple[Array, Array, Array]:
    """Return each trace's shift, whether it does not fit, and the common waveform."""
    count = max(min(_EXAMPLES, _EXAMPLE_VALUES // traces.samples) // _EXAMPLE_PLACES, 1)
    chosen = np.zeros(len(traces), bool)
    for start in np.linspace(0, max(len(traces) - count, 0), _EXAMPLE_PLACES, dtype=int):
        chosen[start : start + count] = True
    nothing, still = np.zeros(traces.samples, np.float32), np.zeros(len(traces), np.int64)
    examples = np.concatenate([block.read() for block in traces.take(chosen).blocks])
    waveform = Waveform.find(cut(examples, still[chosen], nothing, gain[chosen], offset[chosen]))
    if waveform is None:
        return still, still != 0, nothing
    matches = traces.map(lambda block, _: waveform.match(block), "Aligning")
    shifts, fits, _ = map(np.concatenate, zip(*matches, strict=True))
    # Around the typical trace, at least half of them have each sample. Where only the waveform
    # stood in, a group would have no variance, and the KL curve a false peak.
    typical = np.median(shifts, keepdims=True).astype(np.int64)
    (filling,) = waveform.align(waveform.values[None], -typical)
    return shifts - typical, misfits(fits, traces.samples), filling
