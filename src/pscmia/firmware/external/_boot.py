"""Take unknown start-up code to a given function, by means that know no vendor and no RTOS.

Polling loops are answered by `GuessedPeripherals`. Code that makes no progress gets ticks of the
system timer. If it stays stuck, the function that is to blame is skipped, and the boot starts over.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, final

import numpy as np

from pscmia._arrays import Array
from pscmia._errors import EmulationError, InputError
from pscmia.emulator import RETURNED, Execution, Machine, Region, Symbol
from pscmia.firmware._names import source_name
from pscmia.firmware.external._call_stack import CallStack
from pscmia.firmware.external._image import SAME_MEMORY, Image
from pscmia.firmware.external._peripherals import GuessedPeripherals

# Budgets count cycles, and other work as the cycles that take as long: 10 million are about 1 s.
_WORK_WITHOUT_PROGRESS, _WORK_IN_ALL = 12_000_000, 80_000_000
_WORK_A_SLICE, _WORK_A_CALL, _WORK_AN_ACCESS, _WORK_A_TICK = 2000, 15, 150, 400
_SHORTEST_SLICE, _LONGEST_SLICE = 256, 65_536
_MOST_ATTEMPTS = 40
# Progress is a new instruction, or an access to a new piece of memory of so many bytes.
_LINE_BITS = 5
# An access so near the stack pointer is to the stack, which then gets so much RAM.
_NEAR_STACK, _STACK_BYTES = 1 << 12, 1 << 16
_SHOWN_CALLERS = 5
_IDLES, _SLEEPS = re.compile("idle", re.IGNORECASE), re.compile("sleep|delay", re.IGNORECASE)
# Without these, a program would go on with wrong values: the C library, and the run-time.
_INDISPENSABLE = re.compile(r"^(main$|__|mem(cpy|set|move)$)|tflite")
_SKIP_IT = (
    "If a function there only waits for hardware, or a driver has failed before, pass over it with "
    "--skip NAME or a pattern such as --skip 'HAL_*'"
)
_LINK_IT = (
    "The ELF file lacks that code, which may be a boot ROM's or a boot loader's. Link the "
    "compiler's own routines in its place, or pass over its caller with --skip NAME"
)


@final
@dataclass(frozen=True)
class Route:
    """What a boot has learnt: which functions to `skip`, and where there is `more_ram`.

    With `calls_directly`, the program never calls the goal by itself, and it is called from where
    the program has come to rest. Without `ticks`, the system timer never interrupts.
    """

    skip: tuple[str, ...] = ()
    more_ram: tuple[Region, ...] = ()
    calls_directly: bool = False
    ticks: bool = True


class _Stuck(Exception):
    """`remedy` is the route to try next, and `reach` the number of instructions that ran."""

    def __init__(self, message: str, remedy: Route | None, reach: int) -> None:
        super().__init__(message)
        self.remedy, self.reach, self.has_left_the_code = remedy, reach, False


class _NeedsRam(Exception):
    def __init__(self, region: Region) -> None:
        self.region = region


def new_machine(
    image: Image,
    more_ram: Iterable[Region],
    stops: Iterable[int],
    peripherals: GuessedPeripherals,
    skips: Collection[int],
) -> Machine:
    """Return the chip just after a reset, with `RETURNED` among its stops."""
    memory, all_stops = image.memory(more_ram), [*stops, RETURNED]
    machine = Machine(
        image.program, image.core, memory, stops=all_stops, peripherals=peripherals, skips=skips
    )
    # Where a boot loader would have copied a segment, the program itself does not.
    for address, content in image.initial_values():
        machine.memory(address, len(content))[:] = np.frombuffer(content, np.uint8)
    return machine


@final
class _Hardware(GuessedPeripherals):
    """Also notices where the stack or the heap lies outside the RAM that is known so far."""

    machine: Machine

    def __init__(self, *, looks_for_ram: bool) -> None:
        super().__init__()
        self._looks_for_ram = looks_for_ram

    def write(self, address: int, size: int, value: int) -> None:
        if self._looks_for_ram:
            self._ask_for_ram(address, size)
        super().write(address, size, value)

    def _ask_for_ram(self, address: int, size: int) -> None:
        machine = self.machine
        stack = machine.core.calls.stack_top(machine.cpu)
        if abs(address - stack) < _NEAR_STACK and stack > _NEAR_STACK:
            low = max(address - _STACK_BYTES, 0)
            raise _NeedsRam(Region(low, max(stack, address + size) - low))
        if any(0 <= address + size - bank.end < SAME_MEMORY for bank in machine.memory_map.ram):
            raise _NeedsRam(Region(address, _STACK_BYTES))


@final
class Boot:
    """One attempt, from reset. `goals` are all the functions that it may be asked to reach."""

    def __init__(
        self, image: Image, goals: Iterable[Symbol], skips: Collection[int], route: Route, work: int
    ) -> None:
        self._goals, self._route, self.work_left = tuple(goals), route, work
        blamed = [each.address for each in image.program.functions if each.name in route.skip]
        self._knows_all_ram = image.fixed_ram is not None
        stops = [each.address for each in self._goals]
        self._hardware = _Hardware(looks_for_ram=not self._knows_all_ram)
        self.machine = new_machine(image, route.more_ram, stops, self._hardware, {*skips, *blamed})
        self._hardware.machine = self.machine
        self._stack, self._calls = CallStack(image.program), image.core.calls
        self._instructions, self._lines = set[int](), set[int]()
        self._timer_handler: Symbol | None = None

    def argument(self, number: int) -> int:
        """Return an argument of the function that is about to begin. The first is its result."""
        return self.machine.cpu[self._calls.arguments[number]]

    def reach(self, goal: Symbol, arguments: Iterable[int] | None = None) -> None:
        """Run up to the start of `goal`. With `arguments`, it may be called directly."""
        try:
            if self.machine.cpu.pc != goal.address:
                self._run(goal.address, f"reached {source_name(goal.name)}")
        except _Stuck:
            if arguments is None or not self._route.calls_directly:
                raise
            self.machine.restore(self.machine.snapshot())
            self.machine.call(goal.address, *arguments)

    def ensure_stack(self) -> None:
        """Start over with more RAM, unless there is room for the calls that an inference makes."""
        if self._knows_all_ram:
            return
        top = self._calls.stack_top(self.machine.cpu)
        stack = Region(max(top - _STACK_BYTES, 0), min(top, _STACK_BYTES))
        if not any(bank.holds(*stack) for bank in self.machine.memory_map.banks):
            raise _NeedsRam(stack)

    def finish(self, function: Symbol) -> int:
        """Run `function`, which is about to begin, until it has returned. Return its result."""
        caller = self.machine.end_at_return()
        self._run(RETURNED, f"returned from {source_name(function.name)}")
        self.machine.cpu.pc = caller
        return self.argument(0)

    def _run(self, until: int, event: str) -> None:
        machine, cycles, idle_work, last_registers = self.machine, _LONGEST_SLICE // 16, 0, None
        self._stack.mark()
        while True:
            accesses, fault = self._hardware.accesses, None
            try:
                execution = machine.trace(until, budget=cycles, registers=False, may_pause=True)
            except EmulationError as error:
                execution, fault = machine.last_execution(), error
            has_progressed, work = self._observe(execution)
            is_polling = self._hardware.accesses > accesses
            work += _WORK_AN_ACCESS * (self._hardware.accesses - accesses)
            work += _WORK_A_TICK * machine.host_calls
            self.work_left -= work
            if fault:
                self._stack.mark()
                stuck = self._stuck(event, f"it failed ({fault})", blames_itself=True)
                stuck.has_left_the_code = not machine.program.has_code_at(machine.cpu.pc)
                raise stuck
            if machine.cpu.pc == until:
                return
            if has_progressed:
                idle_work, cycles = 0, min(2 * cycles, _LONGEST_SLICE)
                self._stack.mark()
            else:
                idle_work += work
                is_interrupted, registers = self._tick(), machine.cpu.registers.tobytes()
                cycles = _SHORTEST_SLICE if is_interrupted else min(2 * cycles, _LONGEST_SLICE)
                is_frozen = registers == last_registers and not (is_interrupted or is_polling)
                last_registers = registers
                if (is_frozen and not execution.accesses["is_write"].any()) or (
                    idle_work > _WORK_WITHOUT_PROGRESS
                ):
                    cause = "it polls a peripheral" if is_polling else "it loops for ever"
                    raise self._stuck(event, cause, blames_itself=is_polling)
            if self.work_left < 0:
                raise self._stuck(event, "it has used up its budget", blames_itself=True)

    def _tick(self) -> bool:
        if is_interrupted := self._route.ticks and self.machine.tick():
            self._timer_handler = self.machine.program.function_at(self.machine.cpu.pc)
        return is_interrupted

    def _observe(self, execution: Execution) -> tuple[bool, int]:
        """Return whether the slice made progress, and the work that it took."""
        steps, accesses = execution.instructions, execution.accesses
        in_memory = np.zeros(len(accesses), bool)
        for bank in self.machine.memory_map.banks:
            in_memory |= (bank.start <= accesses["address"]) & (accesses["address"] < bank.end)
        at_hardware = np.searchsorted(steps["cycle"], accesses["cycle"][~in_memory], "right") - 1
        calls = self._stack.follow(steps["address"], at_hardware)
        known = len(self._instructions) + len(self._lines)
        self._instructions.update(_distinct(steps["address"]))
        self._lines.update(_distinct(accesses["address"][in_memory] >> _LINE_BITS))
        work = len(execution.activity) + _WORK_A_SLICE + _WORK_A_CALL * calls
        return len(self._instructions) + len(self._lines) > known, work

    def _stuck(self, event: str, cause: str, *, blames_itself: bool) -> _Stuck:
        frames = self._stack.frames[: max(self._stack.steady, 1)]
        names = [source_name(each.function.name) for each in reversed(frames)] or ["its reset"]
        callers = "".join(f", called from {name}" for name in names[1 : 1 + _SHOWN_CALLERS])
        message = f"it never {event}: {cause} in {names[0]}{callers}"
        route, reach = self._route, len(self._instructions)
        # The program may have enabled a timer that its chip lacks, and have no use for the ticks.
        if any(each.function == self._timer_handler for each in frames):
            return _Stuck(message, replace(route, ticks=False), reach)
        # An error handler is no cause. That is the driver whose failure led there.
        drivers = [each.last_driver for each in frames[:-3:-1] if each.last_driver]
        itself = [each.function for each in frames[1:][-1:]]
        suspects = [*itself, *drivers] if blames_itself else [*drivers, *itself]
        # A thread that sleeps on a timer of the chip's own leaves the scheduler idle for ever.
        if any(_IDLES.search(each.function.name) for each in frames[-3:]):
            suspects = [e.function for e in reversed(frames) if _SLEEPS.search(e.function.name)]
        allowed = (
            replace(route, skip=(*route.skip, each.name))
            for each in suspects
            if each not in self._goals and not _INDISPENSABLE.search(each.name)
        )
        return _Stuck(message, next(allowed, None), reach)


class Booted[Result](NamedTuple):
    """The `result` of the steps, the `route` that led there, and the functions `skipped`."""

    result: Result
    route: Route
    skipped: frozenset[int]


def boot[Result](
    image: Image,
    goals: Collection[Symbol],
    skips: Collection[int],
    route: Route,
    steps: Callable[[Boot], Result],
) -> Booted[Result]:
    """Run `steps` on ever new attempts until one gets through. `route` is what is known already."""
    failures: list[tuple[_Stuck, Route]] = []
    work = _WORK_IN_ALL
    for _ in range(_MOST_ATTEMPTS):
        attempt = None
        try:
            result = steps(attempt := Boot(image, goals, skips, route, work))
            return Booted(result, route, frozenset(attempt.machine.skipped))
        except _NeedsRam as needed:
            route = replace(route, more_ram=(*route.more_ram, needed.region))
        except EmulationError as error:
            raise InputError(f"it cannot be started: {error}; link it again") from error
        except _Stuck as stuck:
            failures.append((stuck, route))
            if route.calls_directly:
                break
            if stuck.remedy and attempt and attempt.work_left > 0:
                route = stuck.remedy
            else:
                route = replace(_furthest(failures)[1], calls_directly=True)
                attempt, work = None, _WORK_IN_ALL // 2
        work = attempt.work_left if attempt else work
    if not failures:
        raise InputError("its stack or its heap grows without end")
    failure, route = _furthest(failures)
    names = ", ".join(map(source_name, route.skip))
    skipped = f", with {names} skipped" if names else ""
    remedy = _LINK_IT if failure.has_left_the_code else _SKIP_IT
    raise InputError(f"{failure}{skipped}. {remedy}")


def _furthest(failures: list[tuple[_Stuck, Route]]) -> tuple[_Stuck, Route]:
    return max(failures, key=lambda each: each[0].reach)


def _distinct(values: Array) -> list[int]:
    return list(np.unique(values).tolist())
