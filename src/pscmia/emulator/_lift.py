"""Lift machine code to p-code with Ghidra's instruction semantics."""

from collections.abc import Mapping
from functools import lru_cache

import pypcode

from pscmia.emulator._core import Core
from pscmia.emulator._pcode import Instruction, Op, Varnode
from pscmia.emulator._program import Span

JUMPS = frozenset({"BRANCH", "CBRANCH", "CALL"})
COMPUTED_JUMPS = frozenset({"BRANCHIND", "CALLIND", "RETURN"})
CONTROL = JUMPS | COMPUTED_JUMPS

_UNDEFINED = (Op("UNDEFINED", None, ()),)
_SHORTEST_INSTRUCTION = 2
_LONGEST_INSTRUCTION = 4


@lru_cache(maxsize=2)
def lift(core: Core, code: tuple[Span, ...]) -> Mapping[int, Instruction]:
    """Return the instructions of `code` by address.

    They are lifted in order, because Thumb's IT sets the meaning of the instructions after it.
    """
    context = pypcode.Context(core.language)
    instructions = {}
    for start, content in code:
        at = 0
        while at < len(content):
            instruction = _lift_one(context, start + at, content[at : at + _LONGEST_INSTRUCTION])
            if proxy := core.condition_proxy(instruction):
                condition = _condition(_lift_one(context, start + at, proxy))
                instruction = instruction._replace(ops=(*condition, *instruction.ops))
            instructions[instruction.address] = core.correct(instruction)
            at += len(instruction.encoding)
    return instructions


def likely_targets(instructions: Mapping[int, Instruction]) -> set[int]:
    """Return the likely targets of computed jumps: the instructions after a jump or a gap."""
    fallen_into = {
        each.following
        for each in instructions.values()
        if each.ops != _UNDEFINED and not any(op.code in CONTROL for op in each.ops)
    }
    return set(instructions) - fallen_into


def _condition(instruction: Instruction) -> tuple[Op, ...]:
    """Return the leading ops that skip a conditional instruction when its condition fails."""
    ops = instruction.ops
    return ops[: next((at + 1 for at, op in enumerate(ops) if op.code == "CBRANCH"), 0)]


def _lift_one(context: pypcode.Context, address: int, content: bytes) -> Instruction:
    undecodable = Instruction(address, content[:_SHORTEST_INSTRUCTION], "undefined", "", _UNDEFINED)
    try:
        decoded = context.disassemble(content, address, max_instructions=1).instructions[0]
        translation = context.translate(content, address, max_instructions=1)
    except (pypcode.BadDataError, pypcode.UnimplError, pypcode.LowlevelError, IndexError):
        return undecodable
    if decoded.length > len(content):
        return undecodable
    ops = tuple(_copy(op) for op in translation.ops if op.opcode != pypcode.OpCode.IMARK)
    return Instruction(address, content[: decoded.length], decoded.mnem.lower(), decoded.body, ops)


def _copy(op: pypcode.PcodeOp) -> Op:
    code: str = op.opcode.name  # type: ignore[attr-defined]
    inputs, detail = list(op.inputs), ""
    if code in ("LOAD", "STORE"):
        detail = inputs.pop(0).getSpaceFromConst().name
    elif code == "CALLOTHER":
        detail = inputs.pop(0).getUserDefinedOpName()
    output = None if op.output is None else _varnode(op.output)
    return Op(code, output, tuple(map(_varnode, inputs)), detail)


def _varnode(varnode: pypcode.Varnode) -> Varnode:
    return Varnode(varnode.space.name, varnode.offset, varnode.size)
