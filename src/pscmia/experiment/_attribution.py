"""Find the code whose power shows membership, and the window in which to capture it.

It emulates the shadows, and uses their membership alone.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache, partial, reduce
from itertools import cycle, islice
from typing import NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia._cache import code_key, content_key
from pscmia._progress import track
from pscmia._seeds import generator
from pscmia.data import TARGET
from pscmia.emulator import Program
from pscmia.firmware import function_name, source_lines
from pscmia.firmware.external import Place
from pscmia.leakage import LeakageModel
from pscmia.run import Executor, Rows, RunFolder, StoredFirmware, prepared_membership
from pscmia.sca import Features, Recording, Statistics

# The pilot's inferences list the instructions. Then the tail is recorded for many records, and the
# whole inference for fewer. Each has a budget of cycles, and a range for its number of records.
_PILOT = (3e7, 4, 48)
_TAILS = (3e10, 1000, 8000)
_WHOLES = (5e8, 40, 8000)
# The window of pscmia's own kernels is fixed, so less hangs on the result.
_OWN_SHARE = 0.25
_TAIL_CYCLES = 40_000
_LONGEST_WHOLE = 20_000_000
# Another window must have so much more of the leak than the last one.
_CLEARLY_MORE = 1.5
# The share of the window that follows the last leaking instruction.
_ROOM_AFTER = 0.05


class Attribution(NamedTuple):
    """Each leaking feature's `share` of the leak, its `depth` (cycles before the end) and its code.

    The `source` file and `line` are empty and 0 without DWARF. The best window ends at
    `window_end`, or else with the inference.
    """

    share: Array
    depth: Array
    function: Array
    source: Array
    line: Array
    window_end: Place | None


class _Stratum(NamedTuple):
    """One shadow's records of one class. The last `cycles` of each inference are tested."""

    firmware: StoredFirmware
    inputs: Array
    seeds: Array
    cycles: Array
    member: Array

    def recordings(self) -> Iterator[Recording]:
        # A device learns how much of an inference it may run without recording.
        device_for = cache(lambda _: self.firmware.opened().boot())
        for record, seed, cycles, is_member in zip(*self[1:], strict=True):
            device = device_for(cycles := int(cycles))
            device.random = np.random.PCG64(seed)
            activity, steps = device.last_cycles(record, cycles, with_steps=True)
            yield Recording(activity, steps, cycles, is_member)


def attribute_leak(folder: RunFolder, executor: Executor) -> Attribution:
    """Return the attribution of a prepared run, from its cache if it is there."""
    prepared, seed = folder.prepared, folder.manifest.settings.seed
    code = code_key("emulator", "chips", "firmware", "sca", "experiment")
    key = content_key(prepared.key, seed, folder.manifest.settings.bench, code)
    found = dict(folder.cache.fetch("attribution", key, lambda: _Survey(folder).arrays(executor)))
    place = json.loads(str(found.pop("window_end")))
    return Attribution(**found, window_end=place and Place(**place))


@final
class _Survey:
    """Emulates the shadows that share the first one's code."""

    def __init__(self, folder: RunFolder) -> None:
        prepared, rows = folder.prepared, Rows.of(folder)
        firmware = {name: folder.firmware(name) for name in prepared.models if name != TARGET}
        self._first = first = next(iter(firmware.values()))
        self._program, self._leakage = Program.from_elf(first.elf), first.board.leakage
        self._firmware = {
            name: folder.stored_firmware(name)
            for name, each in firmware.items()
            if Program.from_elf(each.elf).functions == self._program.functions
        }
        self._cycles, self._is_own = prepared.target.cycles, prepared.harness is None
        order = generator(folder.manifest.settings.seed, "attribution").permutation(len(rows.model))
        order = order[np.isin(rows.model[order], list(self._firmware))]
        # A group's records are alike and share their membership, so only one of them may count.
        units = np.char.add(rows.model[order], np.char.mod("/%d", rows.group[order]))
        order = order[np.sort(np.unique(units, return_index=True)[1])][: self._count(_TAILS)]
        self._rows, self._member = rows.take(order), prepared_membership(folder, rows)[order]

    def arrays(self, executor: Executor) -> dict[str, Array]:
        """Return the fields of `Attribution`."""
        addresses, visits, quiet = self._pilot()
        names = [function_name(self._program, each) for each in addresses.tolist()]
        features = Features(addresses, visits.max(axis=0), np.char.startswith(names, "__"))
        tail, wholes = quiet + _TAIL_CYCLES, min(self._count(_WHOLES), len(self._member))

        cycles = np.where(np.arange(len(self._member)) < wholes, _LONGEST_WHOLE, tail)
        classes = [self._strata(label, cycles) for label in np.unique(self._rows.label).tolist()]
        found = executor.map(partial(_of_class, features, self._leakage), classes)
        parts = track(found, "Attributing the leak", len(classes))
        statistics = reduce(Statistics.joined, parts)
        leaks = np.flatnonzero(excess := statistics.excess())
        depth, sites = statistics.depth[leaks] / statistics.records[leaks], statistics.sites[leaks]
        # Chi-squared grows with the number of records, and fewer were recorded whole.
        effect = excess[leaks] / np.where(depth > tail, wholes, len(self._member))
        window = int(self._first.board.window / self._leakage.samples_a_cycle)
        wanted = 0 if self._is_own else _window_depth(depth, effect, quiet, window)
        place = self._place_at(wanted, addresses[np.ptp(visits, axis=0) == 0])
        lines = source_lines(self._first.elf, sites.tolist())
        places = [lines.get(each, ("", 0)) for each in sites.tolist()]
        return {
            "share": effect / (effect.sum() or 1),
            "depth": depth,
            "function": np.array([function_name(self._program, e) for e in sites.tolist()], str),
            "source": np.array([file for file, _ in places], str),
            "line": np.array([line for _, line in places], int),
            "window_end": np.array(json.dumps(place and asdict(place))),
        }

    def _count(self, limits: tuple[float, int, int]) -> int:
        budget, fewest, most = limits
        share = _OWN_SHARE if self._is_own else 1
        return int(np.clip(share * budget / min(self._cycles, 1e9), fewest, most))

    def _pilot(self) -> tuple[Array, Array, int]:
        """Return the instructions, their visits (inferences, instructions), and the quiet cycles.

        Those end every inference, and are the same for all inputs.
        """
        device, counts, quiet = self._first.boot(), [], _LONGEST_WHOLE
        first: Array | None = None
        for record in islice(cycle(self._rows.inputs), self._count(_PILOT)):
            activity, steps = device.last_cycles(record, _LONGEST_WHOLE, with_steps=True)
            counts.append(
                Counter(dict(zip(*np.unique(steps["address"], return_counts=True), strict=True)))
            )
            first = activity[::-1].copy() if first is None else first
            shared = min(len(first), len(activity), quiet)
            differs = (activity[::-1][:shared] != first[:shared]).any(axis=1)
            quiet = int(differs.argmax()) if differs.any() else shared
        addresses = np.array(sorted(set[int]().union(*counts)), np.int64)
        visits = np.array([[each[address] for address in addresses] for each in counts])
        return addresses, visits, quiet if first is not None and quiet < len(first) else 0

    def _strata(self, label: int, cycles: Array) -> list[_Stratum]:
        strata = []
        for model, firmware in self._firmware.items():
            at = np.flatnonzero((self._rows.model == model) & (self._rows.label == label))
            strata.append(
                _Stratum(firmware, self._rows.inputs[at], at, cycles[at], self._member[at])
            )
        return strata

    def _place_at(self, depth: int, steady: Array) -> Place | None:
        """Return the first place after `depth` that all inferences pass equally often."""
        device = self._first.boot()
        activity, steps = device.last_cycles(self._rows.inputs[0], depth, with_steps=True)
        later = steps[steps["cycle"] >= len(activity) - depth]
        for at in np.flatnonzero(np.isin(later["address"], steady)):
            address, found = int(later["address"][at]), len(activity) - int(later["cycle"][at])
            function = self._program.function_at(address)
            # Static functions may share a name.
            if function and self._program.symbols[function.name] == function:
                visit = int((later["address"][at:] == address).sum())
                return Place(function.name, address - function.address, visit, found)
        return None


def _of_class(features: Features, leakage: LeakageModel, strata: list[_Stratum]) -> Statistics:
    return Statistics.of_class(features, (each.recordings() for each in strata), leakage)


def _window_depth(depth: Array, effect: Array, quiet: int, window: int) -> int:
    """Return how many cycles before the end of the inference the best window ends."""
    room = int(_ROOM_AFTER * window)
    order = np.argsort(depth)
    depth, totals = depth[order], np.concatenate([[0], np.cumsum(effect[order])])
    ends = np.concatenate([[quiet], depth]).clip(room) - room
    held = totals[np.searchsorted(depth, ends + window)] - totals[np.searchsorted(depth, ends)]
    best = held.argmax() if held.max() > _CLEARLY_MORE * held[0] else 0
    return int(ends[best])
