"""A ChipWhisperer behind libusb: its controller's requests, and its FPGA's registers.

All of the `chipwhisperer` library runs unchanged on it, from `cw.scope()` on. The registers'
addresses are the library's own.
"""

import datetime
import re
import struct
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import usb1
from chipwhisperer.capture.scopes import _OpenADCInterface
from chipwhisperer.hardware.firmware.open_fw import fwver, registers
from virtual_target import Target

# The library's name, USB's product and its ID, the FPGA's type, the buffer's samples, and bits.
MODELS = {
    "Lite": ("cwlite", "ChipWhisperer Lite", 0xACE2, 8, 24_573, 10),
    "Pro": ("cw1200", "ChipWhisperer CW1200", 0xACE3, 9, 98_164, 10),
    "Husky": ("cwhusky", "ChipWhisperer Husky", 0xACE5, 10, 131_070, 12),
    "Nano": ("cwlite", "ChipWhisperer Nano", 0xACE0, 0, 50_000, 8),
}
SETTLING_CYCLES = 256
# Bits of the registers SETTINGS, STATUS and FIFO_STAT.
RESET, HIGH_GAIN, ARM, TRIGGER_NOW = 0x01, 0x02, 0x08, 0x40
ARMED, HAS_DATA = 0x01, 0x02
OVERFLOW, PRESAMPLE_ERROR, CLIPPED = 0x08, 0x10, 0x20
# The controller's requests.
READS, WRITES, SERIAL_DATA, SERIAL_SETUP, PDI, PLL = (0x10, 0x12), 0x13, 0x1A, 0x1B, 0x20, 0x29
BUS_SPEED = 0x27


@dataclass
class Faults:
    """Each fault's chance, after its first opportunity, at which it strikes for certain.

    After `stop_after` inferences, any use of the cable raises `error`.
    A `usb_timeout` strikes a transfer. So does a `read_timeout`, but only that of a trace, and an
    `arm_timeout` the one that arms. `fifo_overflow` and `was_clocked_fast` are a Husky's.
    """

    missed_trigger: float = 0
    short_read: float = 0
    unfilled_presamples: float = 0
    damaged_packet: float = 0
    usb_timeout: float = 0
    read_timeout: float = 0
    arm_timeout: float = 0
    failed_erase: float = 0
    fifo_overflow: float = 0
    was_clocked_fast: bool = False
    stop_after: float = np.inf
    error: type = usb1.USBErrorNoDevice


def plug_in(scope, patch):
    """Make `scope` the only USB device. Nobody need wait for it, so time passes at once."""
    nothing, ticks = lambda *_: None, count()
    bus = SimpleNamespace(open=nothing, close=nothing, getDeviceIterator=lambda **_: scope.found())
    clock = SimpleNamespace(now=lambda: datetime.timedelta(seconds=0.02 * next(ticks)))
    patch(usb1, "USBContext", lambda: bus)
    patch(time, "sleep", nothing)
    patch(_OpenADCInterface, "datetime", SimpleNamespace(datetime=clock))
    return scope


class VirtualScope:
    """`level` is the signal's size against the calibrated one, which is that at 25 dB."""

    def __init__(self, board, model="Lite", faults=None, *, level=1.0, seed=0):
        self.board, self.faults, self.level = board, faults or Faults(), level
        self.kind, self.product, self.id, self.type, self.most, self.bits = MODELS[model]
        self.rng, self.happened = np.random.default_rng(seed), Counter()
        self.target, self.is_husky = Target(board, self.happens), model == "Husky"
        defines = re.findall(
            r"`define\s+(\w+)\s+(?:\d*'([hd]))?(\w+)", registers(self.kind).read().decode()
        )
        self.names = {int(n, 16 if base == "h" else 10): name for name, base, n in defines[::-1]}
        self.registers, self.pll = defaultdict(lambda: bytearray(64)), defaultdict(bytes)
        self.status, self.line, self.received = 0, None, bytearray()
        self.fifo, self.is_bus_fast = b"\xac" + bytes(200_000), False
        # A Husky that was last clocked fast stores its samples askew, until a reset of its FPGA.
        self.is_askew = self.faults.was_clocked_fast

    def happens(self, fault):
        chance = getattr(self.faults, fault)
        happens = bool(chance) and (not self.happened[fault] or self.rng.random() < chance)
        self.happened[fault] += happens
        return happens

    def maybe_damaged(self, data):
        data = bytearray(data)
        if data and self.happens("damaged_packet"):
            at, kind = self.rng.integers(len(data)), self.rng.integers(3)
            garbage = self.rng.integers(256, size=len(data[at : at + 2 * kind]), dtype=np.uint8)
            data[at : at + max(2 * kind, 1)] = garbage.tobytes()
        return data

    # What libusb offers of a device.

    def found(self):
        is_pulled = self.happened["inference"] >= self.faults.stop_after
        return [] if is_pulled else [self]

    def open(self):
        self.happened["connection"] += 1
        return self

    def getVendorID(self):
        return 0x2B3E

    def getProductID(self):
        return self.id

    def getProduct(self):
        return self.product

    def getSerialNumber(self):
        return "442031204630"

    def use_cable(self, fault="usb_timeout"):
        if not self.found():
            raise self.faults.error
        if self.happens(fault):
            raise usb1.USBErrorTimeout

    def controlWrite(self, _, request, value, __, data, timeout):
        self.use_cable()
        data = bytes(data)
        if request in READS:
            self.reading = self.names.get(struct.unpack("<II", data)[1])
        elif request == WRITES:
            self.write(self.names.get(struct.unpack_from("<II", data)[1]), data[8:])
        elif request == SERIAL_DATA:
            self.send(data)
        elif request == SERIAL_SETUP and value == 0x10:
            self.line = struct.unpack_from("<IBB", data)
            self.received.clear()
        elif request == BUS_SPEED:
            self.is_bus_fast = data[0]
        elif request == PDI:
            self.target.to_pdi(value & 0xFF, value >> 8, data)
        elif request == PLL:
            self.pll_address = data[1]
            if data[0]:
                self.pll[data[1]] = data[3:]

    def controlRead(self, _, request, value, __, length, timeout):
        self.use_cable()
        if request in READS:
            # The fast timing is for samples alone.
            answer = b"\xff" * length if self.is_bus_fast else self.read(self.reading)
        elif request == SERIAL_DATA:
            answer, self.received = self.received[:length], self.received[length:]
            return answer
        elif request == SERIAL_SETUP:
            answer = bytes([min(len(self.received), 200) * (value == 0x14)])
        elif request == PDI:
            answer = [0, self.target.status] if value == 0x20 else self.target.page[value >> 8 :]
        elif request == PLL:
            answer = b"\2" + (b"\0\x08" if self.pll_address == 7 else self.pll[self.pll_address])
        else:
            answer = {0x15: [1], 0x17: map(int, fwver(self.kind).split("."))}.get(request, [])
        return bytearray(answer).ljust(length, b"\0")[:length]

    def bulkWrite(self, *_):
        """Only the glitch module's settings are long enough for this."""
        self.use_cable()

    def bulkRead(self, _, length, timeout):
        if timeout < 1:
            raise usb1.USBErrorTimeout  # The library is flushing the endpoint, which is empty.
        self.use_cable()
        if self.reading != "ADCREAD_ADDR":
            return bytearray(length)
        self.use_cable("read_timeout")
        return bytearray(self.fifo[: length // 2 if self.happens("short_read") else length])

    # The FPGA.

    def number(self, name):
        return int.from_bytes(self.registers[name], "little")

    def read(self, name):
        stored = self.registers[name]
        match name:
            case "VERSION_ADDR":
                return [1, self.type << 3]
            case "STATUS_ADDR":
                return [self.status]
            case "ADVCLOCK_ADDR":  # The clocks are locked, and their settings loaded.
                return [stored[0] | 0xE0, stored[1], stored[2], stored[3] | 0x02]
            case "SYSTEMCLK_ADDR":
                return struct.pack("<I", 96_000_000)
            case "ADCFREQ_ADDR":
                return struct.pack("<I", round(29.48 / 96 * 2**23))
            case "MAX_SAMPLES_ADDR" | "MAX_SEGMENT_SAMPLES_ADDR":
                return struct.pack("<I", self.most)
            case "RECONFIG_REG":  # The glitch module has loaded its settings.
                return [0]
            case "SAD_REF_SAMPLES":
                return [192]
            case "RETSAMPLES_ADDR":
                return struct.pack("<I", len(self.fifo))
        return stored

    def write(self, name, data):
        before = bytes(self.registers[name])
        if name == "SETTINGS_ADDR" and data[0] & ~before[0] & ARM:
            self.use_cable("arm_timeout")
            self.status = ARMED
        self.registers[name][: len(data)] = data
        if name == "SETTINGS_ADDR" and data[0] & RESET:
            self.registers["SAMPLES_ADDR"][:4] = struct.pack("<I", self.most)
        elif name == "SETTINGS_ADDR" and data[0] & TRIGGER_NOW:
            self.status = HAS_DATA  # The last capture's samples can then be read again.
        elif name == "SETTINGS_ADDR" and not data[0] & ARM:
            self.status &= ~ARMED
        elif name == "RESET" and data[0]:
            self.is_askew &= not self.pll
            self.registers.clear()
        elif name and name.endswith("DRP_ADDR"):  # The registers of a clock's multiplier.
            port, held = name.replace("ADDR", "DATA"), (name, data[0] & 0x7F)
            source, to = (port, held) if data[0] & 0x80 else (held, port)
            self.registers[to][:] = self.registers[source]
        elif name == "FIFO_STAT":
            self.registers[name][:2] = bytes(2)
        elif name == "CW_IOROUTE_ADDR":
            self.drive_pins(before[6], self.registers[name][6])

    def drive_pins(self, before, after):
        """Each of nRST, PDID and PDIC has a bit that enables it, and one for its level."""
        was_low, is_low = (pins >> 4 * self.target.is_avr & 3 == 1 for pins in (before, after))
        if is_low:
            self.target.hold()
        elif was_low:
            self.target.release(boot0=after >> 4 & 3 == 3)

    @property
    def gain_db(self):
        steps = self.number("GAIN_ADDR")
        if self.is_husky:
            return (15 if self.number("CW_VMAG_CTRL") else -15) + 50 * steps / 109
        is_high = self.number("SETTINGS_ADDR") & HIGH_GAIN
        return (5.5 if is_high else -6.5) + 50 * 3.3 * steps / 256

    # The target's serial line, and its power.

    def send(self, data):
        if self.target.bootloader and self.line == (115_200, 0, 2):
            self.received += self.target.to_bootloader(data)
        elif self.line == (230_400, 0, 0) and (chip := self.target.running()):
            self.observe(*chip.receive(self.maybe_damaged(data)))
            self.received += self.maybe_damaged(chip.pins.outgoing)
            chip.pins.outgoing.clear()

    def observe(self, activity, edges):
        if not edges:
            return
        self.happened["inference"] += 1
        self.activity, self.edges, (rise, fall) = activity, edges, edges
        if not self.status & ARMED or self.happens("missed_trigger"):
            return
        self.registers["TRIGGER_DUR_ADDR"][:4] = struct.pack("<I", 4 * (fall - rise))
        samples, before = self.number("SAMPLES_ADDR"), self.number("PRESAMPLES_ADDR")
        assert samples <= self.most
        start = 4 * rise + self.number("OFFSET_ADDR") - before
        start += self.rng.integers(300, 3000) if self.is_askew else 0
        codes = self.digitise(start, samples + 6 - samples % 6).astype(np.uint32)
        lacking = (
            self.rng.integers(1, before) if before and self.happens("unfilled_presamples") else 0
        )
        self.fifo = (self.husky_fifo if self.is_husky else self.lite_fifo)(codes, before, lacking)
        self.status = HAS_DATA

    def lite_fifo(self, codes, before, lacking):
        """A word has three samples, and two bits that say where the trigger came."""
        words = np.resize(codes[lacking:], (len(codes) - lacking + 2) // 3 * 3).reshape(-1, 3)
        marks = np.where(np.arange(len(words)) < (before - lacking) // 3, 3, (before - lacking) % 3)
        packed = words @ np.uint32([1, 1 << 10, 1 << 20]) + (marks << 30)
        return b"\xac" + packed.astype(">u4").tobytes()

    def husky_fifo(self, codes, _, lacking):
        """Three bytes have two samples. A fault shifts them, and only FIFO_STAT tells."""
        has_overflowed = self.happens("fifo_overflow")
        errors = OVERFLOW * has_overflowed | PRESAMPLE_ERROR * bool(lacking)
        self.registers["FIFO_STAT"][0] |= errors | CLIPPED * bool(codes.max() == 4095)
        codes = np.roll(codes, -lacking - 777 * has_overflowed)
        pairs = (codes[::2] << 12 | codes[1::2]).astype(">u4")
        return pairs.view(np.uint8).reshape(-1, 4)[:, 1:].tobytes()

    def digitise(self, start, samples):
        """Return codes from a sample of the last command's activity. Around it, the chip rests."""
        bench, scale = self.board.leakage, self.level * 10 ** ((self.gain_db - 25) / 20)
        noise = {"white_noise": tuple(scale * each for each in bench.white_noise)}
        bench = replace(
            bench, gain=bench.gain * scale, slow_noise=bench.slow_noise * scale, **noise
        )
        first = start // 4 - SETTLING_CYCLES
        activity = np.zeros((SETTLING_CYCLES + samples // 4 + 2, 2), np.uint8)
        known = self.activity[max(first, 0) : max(first + len(activity), 0)]
        activity[max(-first, 0) :][: len(known)] = known
        seed = self.rng.integers(2**63, size=1, dtype=np.uint64)
        starts = np.array([start - 4 * first])
        codes = bench.digitise(bench.waveform(activity), starts, samples, seed)[0].astype(np.int16)
        codes = (codes - bench.mid_scale + 512).clip(0, 1023)
        more_bits = self.bits - 10
        return np.where(codes == 1023, (1024 << more_bits) - 1, codes << more_bits)
