"""The LLVM function under construction: its variables, its exits and the guest's registers."""

from collections.abc import Iterable
from typing import final

from llvmlite import ir

from pscmia.emulator._interface import BYTE, POINTER, WORD, Slot, Status
from pscmia.emulator._pcode import Varnode

FUNCTION = "run"


@final
class Frame:
    """Wraps `int64 run(int64 *slots)`. `builder` is positioned where code is being added."""

    def __init__(self) -> None:
        self.module = ir.Module()
        self._function = ir.Function(self.module, ir.FunctionType(WORD, [POINTER]), FUNCTION)
        self._function.attributes.add("nounwind")
        self._variables = ir.IRBuilder(self.block())
        self.builder = ir.IRBuilder(self.block())
        self._variables.position_before(self._variables.branch(self.builder.block))

    def block(self) -> ir.Block:
        """Return a new, empty block."""
        return self._function.append_basic_block()

    def variable(self, kind: ir.Type) -> ir.Value:
        """Return a new local variable. LLVM turns it into SSA values."""
        variable = self._variables.alloca(kind)
        variable.type = POINTER
        return variable

    def at(self, pointer: ir.Value, offset: int | ir.Value) -> ir.Value:
        """Return `pointer` plus a number of bytes."""
        offset = WORD(offset) if isinstance(offset, int) else offset
        return self.builder.gep(pointer, [offset], source_etype=BYTE)

    def load(self, pointer: ir.Value, kind: ir.Type) -> ir.Value:
        """Read from an address of any alignment."""
        return self.builder.load(pointer, typ=kind, align=1)

    def store(self, value: ir.Value, pointer: ir.Value) -> None:
        """Write to an address of any alignment."""
        self.builder.store(value, pointer, align=1)

    def get(self, slot: Slot, kind: ir.Type = WORD) -> ir.Value:
        """Read one of the function's `slots`."""
        return self.load(self.at(self._function.args[0], 8 * slot), kind)

    def put(self, slot: Slot, value: ir.Value) -> None:
        """Write one of the function's `slots`."""
        self.store(value, self.at(self._function.args[0], 8 * slot))

    def fail(self, status: Status, address: int) -> None:
        """End the block with a fault. It saves no register, so none stays live for its sake."""
        self.put(Slot.PC, WORD(address))
        self.builder.ret(WORD(int(status)))


@final
class Cells:
    """Local variables for varnodes of one space. Overlapping varnodes share one: a cell."""

    def __init__(self, frame: Frame, varnodes: Iterable[Varnode]) -> None:
        self._frame = frame
        self.cell_of: dict[Varnode, Varnode] = {}
        groups: list[list[Varnode]] = []
        end = -1
        for varnode in sorted(set(varnodes)):
            if varnode.offset >= end:
                groups.append([])
            groups[-1].append(varnode)
            end = max(end, varnode.offset + varnode.size)
        for group in groups:
            size = max(member.offset + member.size for member in group) - group[0].offset
            self.cell_of |= dict.fromkeys(group, group[0]._replace(size=size))
        self.cell_of |= {cell: cell for cell in self.cell_of.values()}
        cells = dict.fromkeys(self.cell_of.values())
        self._variables = {cell: frame.variable(ir.ArrayType(BYTE, cell.size)) for cell in cells}

    def read(self, varnode: Varnode) -> ir.Value:
        """Return the varnode's value."""
        return self._frame.load(self._pointer(varnode), ir.IntType(8 * varnode.size))

    def write(self, varnode: Varnode, value: ir.Value) -> None:
        """Set the varnode's value."""
        self._frame.store(value, self._pointer(varnode))

    def _pointer(self, varnode: Varnode) -> ir.Value:
        cell = self.cell_of[varnode]
        variable, offset = self._variables[cell], varnode.offset - cell.offset
        return self._frame.at(variable, offset) if offset else variable
