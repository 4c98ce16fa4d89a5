"""Firmware as users build it: with GCC, their own start-up code, and a run-time of their choice."""

import subprocess

import numpy as np
from c_programs import PROGRAMS, tool

import pscmia

SOURCES = PROGRAMS / "shipped"
_ARM, _HARD = ("arm-none-eabi-gcc", "-mthumb"), "-mfloat-abi=hard"
CORES = {
    "Cortex-M0+": (*_ARM, "-mcpu=cortex-m0plus"),
    "Cortex-M3": (*_ARM, "-mcpu=cortex-m3"),
    "Cortex-M4F": (*_ARM, "-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", _HARD),
    "Cortex-M7": (*_ARM, "-mcpu=cortex-m7", "-mfpu=fpv5-d16", _HARD),
    "Cortex-M33": (*_ARM, "-mcpu=cortex-m33", "-mfpu=fpv5-sp-d16", _HARD),
    "RV32IMC": ("riscv64-unknown-elf-gcc", "-march=rv32imac", "-mabi=ilp32"),
}


def link(elf, sources, flags=(), core="Cortex-M4F"):
    """Build `elf` from the start-up code and `sources`. Its folder is searched for headers."""
    compiler, *target = CORES[core]
    command = [tool(compiler), *target, "-O2", "-g", "-w", "-ffreestanding", "-fno-exceptions"]
    command += ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-nostdlib"]
    command += [f"-I{elf.parent}", f"-T{SOURCES / 'link.ld'}", SOURCES / "start.c"]
    command += [*(SOURCES / each for each in sources), *flags, "-lgcc", "-o", elf]
    built = subprocess.run(command, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr[:3000]
    return elf


def has_newlib():
    found = subprocess.check_output([tool(_ARM[0]), "-print-file-name=libm.a"], text=True)
    return found.startswith("/")


def interpreted(elf, model, *flags, core="Cortex-M4F"):
    """Build the application whose interpreter reads the TFLite file `model`."""
    (elf.parent / "model.inc").write_text(",".join(map(str, model)))
    return link(elf, ["application.cpp", "interpreter.cpp"], flags, core)


def exported(elf, model, *flags, core="Cortex-M4F", harden=None):
    """Build an application on the export of a model's file."""
    _, code = pscmia.export(model, out=elf.parent, harden=harden)
    return link(elf, ["exported.c", code], flags, core)


def generated(elf, network, *flags):
    """Build an application on the text of a `network.h`."""
    (elf.parent / "network.h").write_text(network)
    return link(elf, ["generated.c"], flags)


def on_xmega(elf, graph, *flags, chip="atxmega128d4"):
    """Build an application on a float32 `perceptron`, whose constants stay in the flash."""
    arrays = {
        f"{kind}{at}": getattr(layer, kind).ravel().tolist()
        for at, layer in enumerate(graph.weighted)
        for kind in ("weights", "bias")
    }
    lines = (
        f"const volatile __flash float {name}[] = {{{str(e)[1:-1]}}};" for name, e in arrays.items()
    )
    (elf.parent / "network.h").write_text("\n".join(lines))
    command = [tool("avr-gcc"), f"-mmcu={chip}", "-Os", "-gdwarf-2", f"-I{elf.parent}", *flags]
    subprocess.run([*command, SOURCES / "xmega.c", "-o", elf], check=True)
    return elf


def perceptron(*, floats, softmax=False):
    """Return a TFLite file of 40 inputs, 24 hidden values and 2 outputs."""
    from tflite_models import Model

    model = Model([1, 40], 0, floats=floats)
    for outputs, activation in ((24, 1), (2, 0)):
        inputs, shape = model.weighing([outputs, model.shape[-1]], 0), [1, outputs]
        options = {"options": "FullyConnectedOptions", "fusedActivationFunction": activation}
        model.add("FULLY_CONNECTED", inputs, shape, model.scale(), **options)
    if softmax:
        model.add("SOFTMAX", [model.last], shape, ([1 / 256], [-128]), "SoftmaxOptions", beta=1.0)
    return model.content()


def memorised(folder, content, members=300):
    """Train the TFLite file on noise, and return the settings of its audit."""
    from pscmia.models import Recipe
    from pscmia.models.importers import parse_model, rewritten
    from pscmia.models.training import train

    x = np.random.default_rng(0).normal(size=(6 * members, 40)).astype(np.float32)
    y, graph = np.arange(len(x)) % 2, parse_model(content, ".tflite")
    recipe = {"epochs": 100, "learning_rate": 0.01}
    codes = graph.scheme.input_codes(x[:members])
    trained = train(graph, codes, y[:members], Recipe(**recipe), seed=0)
    (folder / "model.tflite").write_bytes(rewritten(content, ".tflite", trained))
    np.savez(folder / "data.npz", x=x, y=y)
    np.savetxt(folder / "members.txt", np.arange(members), "%d")
    files = {"model": "model.tflite", "data": "data.npz", "members": "members.txt"}
    quick = {"shadows": 2, "repeats": 1, "attack": "poi", "training": recipe, "quiet": True}
    return {name: folder / file for name, file in files.items()} | quick
