"""A program's instructions as lowered ops. Each is lifted when a run first reaches it."""

import atexit
import threading
import weakref
from bisect import bisect_right
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from typing import final

import numpy as np

from pscmia._arrays import Array
from pscmia._cache import content_key
from pscmia._errors import EmulationError
from pscmia.emulator._core import Core
from pscmia.emulator._interface import INSTRUCTION, OP, PAGE_BITS, REGISTERS_AT, TEMPORARIES_AT
from pscmia.emulator._lift import Lifter
from pscmia.emulator._lower import lower
from pscmia.emulator._pcode import REFUSED, Instruction, Op, Varnode
from pscmia.emulator._program import Span
from pscmia.emulator._stored_code import STORED_CODE
from pscmia.emulator.native import KINDS

# Ghidra's decoder and LLVM are used by one thread at a time.
LOCK = threading.RLock()

_PER_PAGE = 1 << PAGE_BITS - 1
# About 150,000 instructions, ten times what the start-up of an application takes.
_MOST_OPS = 2_000_000
# Fewer instructions are lifted again sooner than a file is read.
_WORTH_STORING = 200
_NUMBERS = {kind: number for number, kind in enumerate(KINDS)}
_BASES = {"register": REGISTERS_AT, "unique": TEMPORARIES_AT}
_ALIVE: weakref.WeakSet[Code] = weakref.WeakSet()


@final
class Code:
    """The tables that the interpreter reads. They hold no data, so shadows share their target's.

    `pages` gives the number of each page's first entry in `instructions`, whose entries point into
    `ops`. Addresses without code all share the first page of entries, which stays empty.
    """

    def __init__(self, core: Core, spans: tuple[Span, ...]) -> None:
        self._core, self._spans = core, sorted(spans)
        self.key = content_key(
            core.name, core.events, core.is_pipelined, *(p for span in spans for p in span)
        )
        ranges = (range(s.address >> PAGE_BITS, (s.end - 1 >> PAGE_BITS) + 1) for s in spans)
        self._page_numbers = np.array([0, *sorted({page for each in ranges for page in each})])
        self.pages = np.zeros(1 << 32 - PAGE_BITS, np.uint32)
        self.pages[self._page_numbers[1:]] = _PER_PAGE * np.arange(1, len(self._page_numbers))
        # The system backs only those parts of these that are written.
        self.instructions = np.zeros(_PER_PAGE * len(self._page_numbers), INSTRUCTION)
        self.ops = np.zeros(_MOST_OPS, OP)
        self._used, self._unstored = 1, 0
        self._decoded: dict[int, Instruction] = {}
        if stored := STORED_CODE.load("lifted", self.key):
            self._used = len(stored["ops"])
            self.ops[: self._used] = stored["ops"]
            self.instructions[stored["numbers"]] = stored["instructions"]
        _ALIVE.add(self)

    def number(self, address: int) -> int:
        """Return the entry of `address` in `instructions`, and in tables like it."""
        return int(self.pages[address >> PAGE_BITS]) + (address >> 1) % _PER_PAGE

    def addresses(self, numbers: Array) -> Array:
        """Undo `number`."""
        page, within = np.divmod(numbers, _PER_PAGE)
        return np.asarray((self._page_numbers[page] << PAGE_BITS) + 2 * within)

    def lift(self, address: int) -> bool:
        """Lift the basic block at `address`. Return whether the program has code there."""
        if (span := self._span(address)) is None:
            return False
        with LOCK:
            block = []
            instructions = chain(self._lifter.basic_block(span, address), [None])
            for instruction, following in pairwise(instructions):
                assert instruction
                if self.instructions[self.number(instruction.address)]["first_op"]:
                    break
                block.append((instruction.address, self._append(instruction, following)))
            # Other threads run meanwhile, and must find a block whole, and each entry too.
            for at, entry in reversed(block):
                self.instructions[self.number(at)] = (0, *entry[1:])
                self.instructions["first_op"][self.number(at)] = entry[0]
            self._unstored += len(block)
        return True

    def ops_at(self, address: int) -> list[Op]:
        """Return the lowered ops of an instruction, or none if it has not been lifted."""
        first, _, count = self.instructions[self.number(address)].tolist()
        rows = self.ops[first : first + count]
        columns = (rows[name].tolist() for name in ("kind", "output", "inputs", "constants"))
        return [_decoded(*row) for row in zip(*columns, strict=True)]

    def encoding_at(self, address: int) -> int:
        """Return the bits of a lifted instruction."""
        return int(self.instructions["encoding"][self.number(address)])

    def describe(self, address: int) -> Instruction | None:
        """Return the instruction at `address` with its text, if the program has code there."""
        if address not in self._decoded and (span := self._span(address)):
            with LOCK:
                self._decoded[address] = self._describer.decode(span, address)
        return self._decoded.get(address)

    def store(self) -> None:
        """Keep what has been lifted in the user's cache."""
        with LOCK:
            if self._unstored >= _WORTH_STORING:
                numbers = np.flatnonzero(self.instructions["first_op"])
                arrays = {"instructions": self.instructions[numbers], "ops": self.ops[: self._used]}
                STORED_CODE.store("lifted", self.key, arrays | {"numbers": numbers})
                self._unstored = 0

    @cached_property
    def _lifter(self) -> Lifter:
        return Lifter(self._core)

    @cached_property
    def _describer(self) -> Lifter:
        """A second decoder, since decoding out of order would disturb the first."""
        return Lifter(self._core)

    def _span(self, address: int) -> Span | None:
        at = bisect_right(self._spans, address, key=lambda span: span.address) - 1
        is_code = at >= 0 and address < self._spans[at].end and address % 2 == 0
        return self._spans[at] if is_code else None

    def _append(
        self, instruction: Instruction, following: Instruction | None
    ) -> tuple[int, int, int]:
        try:
            rows = [_encoded(op) for op in lower(self._core, instruction, following)]
        except KeyError:  # An op of a kind that cannot run.
            rows = [_encoded(op) for op in REFUSED]
        first, self._used = self._used, self._used + len(rows)
        if self._used > _MOST_OPS:
            self._used = first
            raise EmulationError("the program runs more different code than the emulator holds")
        self.ops[first : self._used] = rows
        return first, int.from_bytes(instruction.encoding, "little"), len(rows)


def _encoded(op: Op) -> tuple[int, int, list[int], list[int]]:
    output, offsets, constants = op.output, [0, 0, 0], [0, 0, 0]
    kind = _NUMBERS[op.code, (output.size if output else 0, *[each.size for each in op.inputs])]  # type: ignore[index]
    for at, (space, offset, _) in enumerate(op.inputs):
        if space == "const":
            constants[at] = offset
        else:
            offsets[at] = _BASES[space] + offset
    return kind, _BASES[output.space] + output.offset if output else 0, offsets, constants


def _decoded(kind: int, output: int, offsets: list[int], constants: list[int]) -> Op:
    def varnode(offset: int, value: int, size: int) -> Varnode:
        space = "register" if offset >= REGISTERS_AT else "unique"
        return (
            Varnode(space, offset - _BASES[space], size)
            if offset
            else Varnode("const", value, size)
        )

    code, (size, *sizes) = KINDS[kind]
    inputs = tuple(map(varnode, offsets, constants, sizes, strict=False))
    return Op(code, varnode(output, 0, size) if size else None, inputs)


_cached = lru_cache(maxsize=16)(Code)


def code_of(core: Core, spans: tuple[Span, ...]) -> Code:
    """Return the one `Code` that all machines with these instructions share."""
    with LOCK:
        return _cached(core, spans)


@atexit.register
def _store_all() -> None:
    for code in list(_ALIVE):
        code.store()
