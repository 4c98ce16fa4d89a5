"""Choose from the interpreter's profile what to compile, and keep the compiled units."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia.emulator._code import LOCK, Code
from pscmia.emulator._interface import PROFILE, Recording
from pscmia.emulator._memory_map import MemoryMap
from pscmia.emulator._pcode import Op, Varnode
from pscmia.emulator._stored_code import STORED_CODE
from pscmia.emulator.native import FUNCTION, Library, Profiled, Unit, host, object_file

# Code is compiled each time that so many instructions have been interpreted: about 0.3 seconds.
COMPILE_AFTER = 10_000_000
NEVER = 2**62
# An instruction is compiled if it had the first share of those, and optimised from the second.
_WARM, _HOT = 1e-6, 1e-5
# LLVM's time grows faster than a function's size.
LARGEST_UNIT = 600
# So many instructions are searched for the next use of a flag.
_LOOK_AHEAD = 40

_MEMBER = np.dtype(
    [("address", "u4"), ("unit", "u4"), ("count", "i8"), ("is_hot", "?"), ("is_entry", "?")]
)


@final
class Translation:
    """The compiled units of a program, for one memory map, set of breakpoints and recording.

    The interpreter counts into `profile`, and finds the compiled code there. Compiling changes how
    fast a run is, and never what it gives.
    """

    def __init__(
        self, code: Code, memory: MemoryMap, stops: frozenset[int], recording: Recording, after: int
    ) -> None:
        self._code, self._memory, self._stops = code, memory, stops
        self._recording, self._after = recording, after
        self._key = code.key, memory, sorted(stops), recording, after, host()
        self.profile = np.zeros(len(code.instructions), PROFILE)
        # A unit is named after one of its instructions.
        self._unit_of: dict[int, int] = {}
        self._counts: dict[int, int] = defaultdict(int)
        self._hot: set[int] = set()
        self._entries: set[int] = set()
        self._objects: dict[int, Array] = {}
        # Another thread may still be running a unit that has been replaced.
        self._libraries: list[Library] = []
        if stored := STORED_CODE.load("compiled", self._key):
            self._restore(dict(stored))
        self.profile["count"][0] = after

    def compile(self) -> None:
        """Compile what has been interpreted often, unless another thread has just done so."""
        with LOCK:
            counts = self.profile["count"]
            if counts[0] > 0:
                return
            numbers = np.flatnonzero(counts[1:] >= max(_WARM * self._after, 1)) + 1
            addresses, ops_at = self._code.addresses(numbers).tolist(), cache(self._code.ops_at)
            new = set()
            for address, count in zip(addresses, counts[numbers].tolist(), strict=True):
                self._counts[address] += count
                ops = ops_at(address)
                if address not in self._unit_of and all(map(_can_compile, ops)):
                    self._unit_of[address] = address
                    new.add(address)
                    if count >= _HOT * self._after:
                        self._hot.add(address)
            self._compile_changes(new)
            counts[np.flatnonzero(counts)] = 0
            counts[0] = self._after

    def _compile_changes(self, new: set[int]) -> None:
        code = self._code
        ops = {address: code.ops_at(address) for address in sorted(self._unit_of)}
        computed = defaultdict(list)
        for address in ops:
            if source := int(self.profile["came_from"][code.number(address)]):
                computed[source - 1].append(address)
        edges = [
            (source, target)
            for source in ops
            for target in (*_direct_targets(ops[source]), *computed[source])
            if target in ops and target not in self._stops
        ]
        members = self._merge(edges, new)
        # The interpreter can hand over wherever it may have been left: at a loop's head too.
        within = {b for a, b in edges if self._unit_of[a] == self._unit_of[b]}
        entries = (ops.keys() - within) | {b for each in computed.values() for b in each}
        entries |= {b for a, b in edges if self._unit_of[a] != self._unit_of[b] or b <= a}
        changed = {self._unit_of[address] for address in new | (entries - self._entries)}
        self._entries |= entries
        self._objects = {unit: each for unit, each in self._objects.items() if unit in members}
        is_dead = cache(self._is_dead)
        for unit in sorted(changed):
            instructions = {
                at: Profiled(
                    *(ops[at], code.encoding_at(at), self._counts[at]),
                    *(int(self.profile["banks"][code.number(at)]), computed[at]),
                )
                for at in sorted(members[unit])
            }
            own_entries = [address for address in instructions if address in self._entries]
            whole = Unit(
                instructions, own_entries, self._stops, self._memory, self._recording, is_dead
            )
            self._objects[unit] = object_file(whole.module(), optimise=unit in self._hot)
            self._link(unit, own_entries)
        if changed:
            self._store()

    def _merge(self, edges: list[tuple[int, int]], new: set[int]) -> dict[int, list[int]]:
        """Join the `new` instructions to units, along the most used edges first."""
        members, unit_of = defaultdict(list), self._unit_of
        for address, unit in unit_of.items():
            members[unit].append(address)
        for source, target in sorted(edges, key=lambda edge: -min(map(self._counts.get, edge))):  # type: ignore[type-var, operator]
            small, large = sorted((unit_of[source], unit_of[target]), key=lambda u: len(members[u]))
            fits = len(members[small]) + len(members[large]) <= LARGEST_UNIT
            is_alike = (small in self._hot) == (large in self._hot)
            if small != large and fits and is_alike and (source in new or target in new):
                unit_of.update(dict.fromkeys(members[small], large))
                members[large] += members.pop(small)
        return members

    def _is_dead(self, address: int, register: Varnode) -> bool:
        """Return whether every path from `address` soon writes the register before it reads it."""
        waiting, seen = [address], set[int]()
        while waiting:
            if (at := waiting.pop()) in seen:
                continue
            seen.add(at)
            ops = self._code.ops_at(at)
            if not ops or at in self._stops or len(seen) > _LOOK_AHEAD:
                return False
            is_unconditional = True
            for op in ops:
                if op.code == "JUMP" or not _can_compile(op) or _reads(op, register):
                    return False
                is_unconditional &= op.code != "SKIP_UNLESS"
                if op.output == register and is_unconditional:
                    break
            else:
                waiting += _direct_targets(ops)
        return True

    def _link(self, unit: int, entries: list[int]) -> None:
        self._libraries.append(library := Library(self._objects[unit]))
        self.profile["compiled"][list(map(self._code.number, entries))] = library.address(FUNCTION)

    def _store(self) -> None:
        rows = [
            (at, unit, self._counts[at], at in self._hot, at in self._entries)
            for at, unit in self._unit_of.items()
        ]
        profile = self.profile[list(map(self._code.number, self._unit_of))]
        arrays = {"members": np.array(rows, _MEMBER)}
        arrays |= {name: profile[name] for name in ("came_from", "banks")}
        self._code.store()
        STORED_CODE.store(
            "compiled", self._key, arrays | {str(u): each for u, each in self._objects.items()}
        )

    def _restore(self, stored: dict[str, Array]) -> None:
        rows = stored.pop("members")
        addresses = rows["address"].tolist()
        numbers = list(map(self._code.number, addresses))
        # The two files are written one after the other, perhaps by different processes.
        if not self._code.instructions["first_op"][numbers].all():
            return
        for name in ("came_from", "banks"):
            self.profile[name][numbers] = stored.pop(name)
        self._unit_of = dict(zip(addresses, rows["unit"].tolist(), strict=True))
        self._counts.update(zip(addresses, rows["count"].tolist(), strict=True))
        self._hot, self._entries = (
            set(rows["address"][rows[n]].tolist()) for n in ("is_hot", "is_entry")
        )
        self._objects = {int(unit): content for unit, content in stored.items()}
        for unit in self._objects:
            self._link(unit, rows["address"][(rows["unit"] == unit) & rows["is_entry"]].tolist())


def _can_compile(op: Op) -> bool:
    return op.code not in ("TRAP", "REFUSED")


def _direct_targets(ops: list[Op]) -> Iterator[int]:
    return (op.inputs[1].offset for op in ops if op.code == "LEAVE")


def _reads(op: Op, register: Varnode) -> bool:
    return any(
        space == "register" and offset <= register.offset < offset + size
        for space, offset, size in op.inputs
    )


_cached = lru_cache(maxsize=32)(Translation)


def translation_of(
    code: Code, memory: MemoryMap, stops: frozenset[int], recording: Recording, after: int
) -> Translation:
    """Return the one `Translation` that all machines with these arguments share."""
    with LOCK:
        return _cached(code, memory, stops, recording, after)
