"""Audits of ELF files that GCC has built, on each kind of run-time."""

import json
import re
import shutil

import bincopy
import numpy as np
import pytest
from helpers import contents
from shipped import (
    SOURCES,
    exported,
    generated,
    has_newlib,
    interpreted,
    memorised,
    on_xmega,
    perceptron,
)

import pscmia
from pscmia import InputError
from pscmia.models import integer_logits, predicted_labels
from pscmia.models.importers import load_model

tflite_models = pytest.importorskip("tflite_models")

pytestmark = pytest.mark.xdist_group("shipped")
OWN_RUNTIME = {"entry": "classify", "input": "features", "output": "scores"}


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    return memorised(tmp_path_factory.mktemp("floats"), perceptron(floats=True))


@pytest.fixture(scope="module")
def codes(tmp_path_factory):
    return memorised(tmp_path_factory.mktemp("codes"), perceptron(floats=False, softmax=True))


@pytest.fixture(scope="module")
def planted(floats, tmp_path_factory):
    """The settings of an audit of the application with a leak in one line, and its result."""
    folder = tmp_path_factory.mktemp("planted")
    elf = interpreted(folder / "app.elf", floats["model"].read_bytes(), "-DPLANTED=25", "-DHAL")
    settings = floats | {"model": None, "firmware": elf, "entry": "classify"}
    return settings, pscmia.audit(**settings, out=folder / "run")


def test_a_planted_leak_is_traced_to_its_line_and_the_window_moves_to_it(planted):
    _, result = planted
    source = (SOURCES / "application.cpp").read_text().splitlines()
    (line,) = (number for number, text in enumerate(source, 1) if "The planted leak" in text)
    report = json.loads((result.path / "report.json").read_text())
    first = report["localization"]["functions"][0]
    assert (first["name"], first["file"], first["line"]) == ("classify", "application.cpp", line)
    assert first["share"] > 0.8
    assert first["in_window"] == pytest.approx(1)
    assert result.localization.cycles_after_window > 5000
    assert result.verdict == "leaks"


def test_the_report_says_what_was_found_and_what_is_borrowed(planted):
    settings, result = planted
    for text in ("Cortex-M4F", "TFLite Micro", "HAL_Sensor_Init", "borrowed from the STM32F303"):
        assert text in result.html
    assert f"application.cpp:{result.localization.functions[0].line}" in result.html
    assert str(settings["firmware"].parent) not in result.html + result.model_dump_json(
        include={"settings", "firmware"}
    )
    assert pscmia.open_run(result.path).result.firmware == result.firmware


def test_shadows_are_the_same_binary_with_other_weights(planted):
    settings, result = planted
    target, inputs = settings["firmware"].read_bytes(), np.ones((1, 1, 40), np.float32)
    assert (result.path / "firmware/target.elf").read_bytes() == target
    model = (result.path / "models/shadow1.tflite").read_bytes()
    shadow = (result.path / "firmware/shadow1.elf").read_bytes()
    assert shadow == target.replace(settings["data"].with_name("model.tflite").read_bytes(), model)
    assert shadow != target
    outputs = pscmia.infer(result.path / "firmware/shadow1.elf", inputs).outputs
    np.testing.assert_allclose(outputs, tflite_models.oracle(model, inputs), atol=1e-4)
    assert model in bincopy.BinFile(str(result.path / "firmware/shadow1.hex")).as_binary()


def test_lost_files_come_back_and_the_folder_needs_the_original_no_more(planted, tmp_path):
    settings, result = planted
    run = shutil.copytree(result.path, tmp_path / "run")
    before = contents(run)
    for name in ("firmware/shadow1.elf", "firmware/target.hex", "models/shadow2.tflite"):
        (run / name).unlink()
    pscmia.prepare(**settings, out=run)
    assert contents(run) == before
    again = pscmia.analyze(run, attack="adaptive", quiet=True)
    assert again.verdict == "leaks"
    with pytest.raises(InputError, match="serial protocol"):
        pscmia.capture(run, scope="chipwhisperer")


def test_skipping_audited_code_withholds_the_all_clear(planted, tmp_path):
    settings, result = planted
    run = shutil.copytree(result.path, tmp_path / "run")
    result = pscmia.audit(**settings, skip="log_result", out=run)
    assert any("--skip keeps log_result from running" in note for note in result.notes)


@pytest.mark.parametrize("core", ["Cortex-M4F", "RV32IMC"])
def test_our_export_is_audited_from_its_elf_with_no_flags(codes, core, tmp_path):
    elf = exported(tmp_path / "app.elf", codes["model"], "-O3", "-flto", core=core)
    result = pscmia.audit(**codes | {"model": None}, firmware=elf, out=tmp_path / "run")
    assert (result.verdict, result.traces.chip) == ("leaks", core)
    assert (result.firmware.runtime, result.firmware.rounding) == ("pscmia's export", None)
    assert result.localization.functions[0].file == "pscmia_model.c"
    inputs = pscmia.open_run(result.path).inputs[:20]
    shadow = pscmia.infer(result.path / "firmware/shadow2.elf", inputs, entry="classify")
    expected = integer_logits(load_model(result.path / "models/shadow2.npz"), inputs)
    np.testing.assert_array_equal(shadow.outputs, expected)


def test_a_hardened_export_says_so_itself(codes, tmp_path):
    elf = exported(tmp_path / "app.elf", codes["model"], harden="full")
    inputs = np.random.default_rng(0).integers(-128, 128, (20, 40), np.int8)
    expected = predicted_labels(load_model(codes["model"]), inputs)
    np.testing.assert_array_equal(pscmia.infer(elf, inputs).outputs.ravel(), expected)
    run = pscmia.prepare(**codes, firmware=elf, out=tmp_path / "run")
    assert pscmia.open_run(run).settings.hardening.mask
    with pytest.raises(InputError, match="audited as it was built"):
        pscmia.prepare(**codes, firmware=elf, harden="delay", out=tmp_path / "run")


def test_a_network_on_emlearn_is_patched_and_audited(floats, tmp_path):
    with np.errstate():  # Importing it makes NumPy raise on every underflow.
        emlearn = pytest.importorskip("emlearn")
    from emlearn.net import c_generate_net_loadable

    layers = load_model(floats["model"]).weighted
    weights, biases = [each.weights.T for each in layers], [each.bias for each in layers]
    network = c_generate_net_loadable(["relu", "identity"], weights, biases, "net")
    network += "\n#define PREDICT eml_net_regress(&net, features, 40, scores, 2)\n"
    if not has_newlib():
        pytest.skip("newlib is not installed")
    libraries = (f"-I{emlearn.includedir}", "-lm", "-lc")
    elf = generated(tmp_path / "app.elf", network, *libraries)
    result = pscmia.audit(**floats, **OWN_RUNTIME, firmware=elf, out=tmp_path / "run")
    assert (result.verdict, result.firmware.entry) == ("leaks", "classify")
    inputs = pscmia.open_run(result.path).inputs[:20]
    flags = OWN_RUNTIME | {"output": "return", "model_file": floats["model"]}
    labels = integer_logits(load_model(floats["model"]), inputs).argmax(axis=1)
    np.testing.assert_array_equal(pscmia.infer(elf, inputs, **flags).outputs.ravel(), labels)


def test_an_int8_network_with_multipliers_of_its_own_keeps_its_scales(codes, tmp_path):
    graph, text = load_model(codes["model"]), ""
    step, zero = graph.scheme.input_scale
    steps = [f"signed char v0[40]; FOR(i, 40) v0[i] = CODE(features[i] / {step}, {zero}, -128);"]
    for at, layer in enumerate(graph.weighted):
        (outputs, inputs), given, result = layer.weights.shape, layer.given[0], layer.result
        factors = np.broadcast_to(layer.steps * given.step / result.step, outputs)
        for name, values in {
            "signed char w": layer.weights,
            "int b": layer.bias,
            "float m": factors,
        }.items():
            text += f"const volatile {name}{at}[] = {{{str(values.ravel().tolist())[1:-1]}}};\n"
        steps.append(
            f"signed char v{at + 1}[{outputs}]; FOR(o, {outputs}) {{ int sum = b{at}[o];"
            f"FOR(i, {inputs}) sum += (v{at}[i] - ({given.zero_point})) * w{at}[o * {inputs} + i];"
            f"v{at + 1}[o] = CODE(sum * m{at}[o], {result.zero_point}, {layer.limits[0]}); }}"
        )
    steps.append(f"FOR(o, 2) scores[o] = (v2[o] - ({result.zero_point})) * {result.step};")
    text += "#define FOR(i, n) for (int i = 0; i < n; i++)\n"
    text += "int CODE(float x, int zero, int low) { int n = (int)(x + zero + 1000.5f) - 1000;"
    text += f"return n < low ? low : n > 127 ? 127 : n; }}\n#define PREDICT {' '.join(steps)}\n"
    elf = generated(tmp_path / "app.elf", text)
    run = pscmia.prepare(**codes, **OWN_RUNTIME, firmware=elf, out=tmp_path / "run")
    shadow = load_model(run / "models/shadow1.tflite")
    assert [each.result for each in shadow.weighted] == [each.result for each in graph.weighted]
    assert shadow.weighted[0].weights.tobytes() in (run / "firmware/shadow1.elf").read_bytes()


@pytest.mark.parametrize(
    "flags", [["-DRESULT=long"], ["-DRESULT=char"], ["-DRESULT=int", "-DUNCALLED"]]
)
def test_an_xmega_returns_its_class_in_any_integer_type(floats, flags, tmp_path):
    graph, inputs = load_model(floats["model"]), np.load(floats["data"])["x"][:12]
    given = OWN_RUNTIME | {"output": "return", "model_file": floats["model"], "skip": "log_*"}
    result = pscmia.infer(on_xmega(tmp_path / "app.elf", graph, *flags), inputs, **given)
    np.testing.assert_array_equal(result.outputs.ravel(), predicted_labels(graph, inputs))
    assert result.firmware.skipped == ("log_result",)


def test_an_xmega_application_is_audited_on_the_xmegas_bench(floats, tmp_path):
    graph = load_model(floats["model"])
    elf = on_xmega(tmp_path / "app.elf", graph, "-DRESULT=char")
    result = pscmia.audit(**floats, **OWN_RUNTIME, firmware=elf, out=tmp_path / "run")
    assert (result.verdict, result.firmware.core) == ("leaks", "AVR XMEGA")
    assert not result.traces.left_out
    assert "borrowed from the ATxmega128D4" in " ".join(result.notes)
    assert not any(each.name.startswith("0x") for each in result.localization.functions)
    assert pscmia.open_run(result.path).settings.board == "xmega"
    with pytest.raises(InputError, match="whose run-times need --model"):
        pscmia.infer(elf, np.zeros((1, 40)))
    small = on_xmega(tmp_path / "small.elf", graph, "-DRESULT=char", chip="atxmega32d4")
    with pytest.raises(InputError, match="only XMEGAs with 128 KB"):
        pscmia.infer(small, np.zeros((1, 40)))


def test_a_board_that_is_not_the_firmwares_is_refused(planted, tmp_path):
    with pytest.raises(InputError, match="both say what the chip is"):
        pscmia.prepare(**planted[0], board="xmega", out=tmp_path / "run")


def doubled(model):
    """Return C in which the weights are twice the model's, and so cannot be found."""
    text, steps = "", ["const float *in = features; static float hidden[24];"]
    for layer, out in zip(load_model(model).weighted, ("hidden", "scores"), strict=True):
        rows = np.column_stack([2 * layer.weights, layer.bias])
        text += f"const float {out}_rows[] = {{{','.join(map(str, rows.ravel().tolist()))}}};\n"
        count, width = layer.weights.shape
        steps.append(
            f"for (int o = 0; o < {count}; o++) {{ const float *row = {out}_rows + o * {width + 1};"
            f"float sum = 0; for (int i = 0; i < {width}; i++) sum += in[i] * row[i];"
            f"sum = sum / 2 + row[{width}]; {out}[o] = {out} == hidden && sum < 0 ? 0 : sum; }}"
            f"in = {out};"
        )
    return f"{text}#define PREDICT {' '.join(steps)}\n"


def test_shadows_that_cannot_be_patched_are_built_by_the_user(floats, tmp_path):
    elf, run = generated(tmp_path / "app.elf", doubled(floats["model"])), tmp_path / "run"
    settings = floats | OWN_RUNTIME | {"firmware": elf, "out": run}
    remedy = r"models/shadow1\.tflite, models/shadow2\.tflite.*--shadow-firmware"
    every_attack = settings | {"attack": None, "max_auc": 1}
    for alone in (pscmia.audit(**every_attack), pscmia.audit(**every_attack)):
        assert (alone.verdict, alone.deciding_attack) == ("leaks", "on_device")
        assert (alone.gate.passed, alone.cross_validated) == (False, False)
        assert "calibrated" not in alone.attacks
        assert re.search(remedy, " ".join(alone.notes))
    assert set(pscmia.open_run(run).records.model) == {"target"}
    with pytest.raises(InputError, match=remedy):
        pscmia.analyze(run, attack="calibrated")
    measured = shutil.copytree(run, tmp_path / "measured")
    np.save(tmp_path / "traces.npy", pscmia.open_run(run).traces.read())
    pscmia.open_run(run).records.drop(columns="group").to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match="on_device cannot run"):
        pscmia.analyze(
            measured,
            traces=tmp_path / "traces.npy",
            records=tmp_path / "rows.csv",
            attack="on_device",
        )
    built = [
        generated(tmp_path / f"{name}.elf", doubled(run / f"models/{name}.tflite"))
        for name in ("shadow1", "shadow2")
    ]
    with pytest.raises(InputError, match=r"shadow2\.elf: its outputs differ.*the order"):
        pscmia.audit(**settings, shadow_firmware=built[::-1])
    with pytest.raises(InputError, match="there are 2 shadows"):
        pscmia.audit(**settings, shadow_firmware=built[0])
    assert pscmia.audit(**settings, shadow_firmware=built).verdict == "leaks"
    # A folder on which a measurement depends takes the shadows too, and keeps all else.
    pscmia.prepare(**settings | {"out": measured}, shadow_firmware=built)
    assert (measured / "firmware/shadow2.elf").read_bytes() == built[1].read_bytes()
    assert pscmia.analyze(pscmia.capture(measured), attack="poi").verdict == "leaks"
    with pytest.raises(InputError, match="differ from the model's by more than rounding"):
        pscmia.audit(**settings | {"firmware": built[0]})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"entry": "classify"}, "entry needs --firmware"),
        ({"firmware": "app.elf"}, "--firmware needs --data"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        pscmia.prepare(**settings, out=tmp_path / "run")


def test_our_own_kernels_are_attributed_too(small_result):
    first = small_result.localization.functions[0]
    assert (first.file, first.line > 0) == ("kernels.c", True)
    assert sum(each.share for each in small_result.localization.functions) == pytest.approx(1)


def test_a_float_model_is_audited_on_our_own_kernels(floats, tmp_path):
    result = pscmia.audit(**floats, out=tmp_path / "run")
    assert (result.verdict, result.localization.functions[0].file) == ("leaks", "float32.c")


def test_a_float_export_runs_from_its_elf(floats, tmp_path):
    elf, x = exported(tmp_path / "app.elf", floats["model"]), np.load(floats["data"])["x"][:20]
    expected = integer_logits(load_model(floats["model"]), x)
    np.testing.assert_allclose(pscmia.infer(elf, x).outputs, expected, atol=1e-4)
