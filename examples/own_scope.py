"""Capture with a bench scope. A ChipWhisperer still clocks, programs and talks to the board.

`instrument` is your scope's driver: `arm()` waits for the trigger's falling edge, and `read()`
returns the samples before it, or raises `TimeoutError`.
"""

import chipwhisperer as cw

import pscmia


class BenchScope:
    def __init__(self, instrument, programmer=cw.programmers.STM32FProgrammer):
        self.instrument, self.programmer = instrument, programmer
        self.host = cw.scope()
        self.host.default_setup(verbose=False)
        self.link = pscmia.SerialLink(cw.target(self.host, cw.targets.SimpleSerial2))

    def program(self, firmware):
        cw.program_target(self.host, self.programmer, str(firmware))
        self.link.reset()

    def capture(self, record):
        self.link.load(record)
        self.instrument.arm()
        self.link.start()
        label = self.link.finish()
        try:
            return pscmia.Shot(self.instrument.read(), label)
        except TimeoutError as error:
            raise pscmia.CaptureError("the scope missed the trigger") from error


def audit(run, instrument):
    pscmia.capture(run, scope=BenchScope(instrument))
    return pscmia.analyze(run)
