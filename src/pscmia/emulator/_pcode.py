"""Ghidra's p-code as plain values. The objects of `pypcode` point into memory that it frees."""

from typing import NamedTuple


class Varnode(NamedTuple):
    """`size` bytes at `offset` in a space; in the space `const`, the offset is the value."""

    space: str
    offset: int
    size: int


class Op(NamedTuple):
    """One p-code operation.

    `detail` is the space of a LOAD or STORE, whose inputs are the address and then the value, or
    the name of a CALLOTHER, whose inputs are its arguments.
    """

    code: str
    output: Varnode | None
    inputs: tuple[Varnode, ...]
    detail: str = ""


class Instruction(NamedTuple):
    """A machine instruction. Bytes that cannot be decoded have the single op `UNDEFINED`."""

    address: int
    encoding: bytes
    mnemonic: str
    operands: str
    ops: tuple[Op, ...]

    @property
    def following(self) -> int:
        """The address of the next instruction."""
        return self.address + len(self.encoding)
