"""An inference in Unicorn with no hooks, which records nothing."""

import unicorn
from unicorn import arm_const

_REGISTERS = (*(f"r{number}" for number in range(13)), "sp", "lr")


class Unicorn:
    """A Cortex-M4 with the memory and the registers that pscmia's `machine` has just now."""

    def __init__(self, machine, **registers):
        self.core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self.core.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        for bank in machine.memory_map.banks:
            self.core.mem_map(*bank)
            self.core.mem_write(bank.start, machine.memory(*bank).tobytes())
        self._start = machine.cpu.pc
        self._registers = {name: machine.cpu[name] for name in _REGISTERS} | registers

    def run(self, address, record, end):
        """Write `record` to `address`, and run up to `end`."""
        for name, value in self._registers.items():
            self.core.reg_write(getattr(arm_const, f"UC_ARM_REG_{name.upper()}"), value)
        self.core.mem_write(address, record.tobytes())
        self.core.emu_start(self._start | 1, end)
