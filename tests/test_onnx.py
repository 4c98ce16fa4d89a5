"""ONNX models against ONNX Runtime, and their shadows."""

import numpy as np
import pytest

import pscmia
from pscmia.models import FloatScheme, Recipe, integer_logits, predicted_labels, with_fixed_scales
from pscmia.models.importers import as_classifier, parse_model, rewritten, stored_constants
from pscmia.models.training import train

pytest.importorskip("onnxruntime")
pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
from onnx_models import Model, oracle, quantised
from shipped import generated

IMAGE = (4, 7, 6)


def arithmetic(kind, shape, *, swapped=False):
    def add(m):
        constant = np.abs(m.random(*shape, spread=1)) + np.float32(0.5)
        return m.add(kind, m.last, of=constant) if swapped else m.add(kind, constant)

    return add


def gated(m):
    wide = m.last
    m.add("GlobalAveragePool"), m.conv(4, 4, 1, 1), m.add("HardSigmoid", alpha=1 / 6)
    m.add("Mul", wide)


def shuffled(m):
    m.add("Reshape", [0, 2, 2, 7, 6]), m.add("Transpose", perm=[0, 2, 1, 3, 4])
    m.add("Reshape", [-1, *IMAGE]), m.add("MaxPool", kernel_shape=[2, 2])


def viewed(m):
    """`x.view(x.size(0), -1)`, as the TorchScript exporter writes it."""
    image = m.last
    m.add("Shape"), m.add("Gather", np.int64(0)), m.add("Unsqueeze", [0])
    shape = m.add("Concat", [-1], axis=0)
    m.add("Relu", of=image), m.add("Reshape", shape), m.dense(5, 168)


def halves(m):
    first, second = m.add("Split", [2, 2], axis=1, outputs=2)
    m.add("Sub", first, of=second)


def signal(m):
    m.add("Reshape", [1, 4, 42]), m.conv(3, 4, 3, dilations=[4], pads=[8, 0])
    m.add("MaxPool", kernel_shape=[2], strides=[2])


def rows(m):
    m.add("MatMul", m.random(6, 3, spread=0.4)), m.add("Add", m.random(3, spread=1))


# Each follows a convolution, so that its input lies with channels last.
NODES = {
    "stride and padding": lambda m: m.conv(3, 4, 3, 3, strides=[2, 2], pads=[1, 1, 1, 1]),
    "uneven padding": lambda m: m.conv(3, 4, 3, 2, dilations=[2, 1], pads=[3, 0, 0, 1]),
    "padding beyond the window": lambda m: m.conv(3, 4, 1, 1, pads=[1, 2, 1, 2]),
    "same lower": lambda m: m.conv(3, 4, 2, 2, auto_pad="SAME_LOWER"),
    "depthwise": lambda m: m.conv(4, 1, 3, 3, group=4, strides=[2, 2], pads=[1] * 4),
    "groups": lambda m: (m.conv(6, 2, 3, 3, group=2), m.add("Clip", 0.0, 1.0)),
    "signal": signal,
    "flatten": lambda m: (m.add("Flatten"), m.dense(5, 168), m.add("Relu")),
    "view": viewed,
    "rows": rows,
    "batch norm": lambda m: (m.add("Relu"), m.normalise(4)),
    "max pool": lambda m: m.add("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "ceil mode": lambda m: m.add("MaxPool", kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    "one padded window": lambda m: m.add(
        "MaxPool", kernel_shape=[7, 6], strides=[7, 6], pads=[2] * 4
    ),
    "average": lambda m: m.add("AveragePool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "average with padding": lambda m: m.add(
        "AveragePool", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1
    ),
    "global max": lambda m: m.add("GlobalMaxPool"),
    "mean": lambda m: m.add("ReduceMean", [1, -2], keepdims=0),
    "max": lambda m: m.add("ReduceMax", [1]),
    "gate": gated,
    "shuffle": shuffled,
    "transpose": lambda m: m.add("Transpose", perm=[0, 3, 1, 2]),
    "slice": lambda m: m.add("Slice", [1, -1], [99, -99], [1, 3], [2, -2]),
    "gather": lambda m: m.add("Gather", np.int64(-1), axis=2),
    "pad": lambda m: m.add("Pad", [0, 1, 2, -1, 0, 0, -2, 1]),
    "resize": lambda m: m.add("Resize", "", np.float32([1, 1, 2, 3]), mode="nearest"),
    "split": halves,
    "concat": lambda m: m.add("Concat", "x", axis=2),
    "residual": lambda m: (m.add("Add", "x"), m.add("Relu")),
    "softmax": lambda m: m.add("Softmax", axis=1),
    "clip": lambda m: (m.add("Transpose"), m.add("Clip", -1.0, 0.5)),
    **{
        kind: lambda m, kind=kind: m.add(kind)
        for kind in ("Sigmoid", "Tanh", "LeakyRelu", "HardSwish")
    },
    **{kind: arithmetic(kind, (4, 1, 1)) for kind in ("Add", "Mul", "Div", "PRelu")},
    "subtract from": arithmetic("Sub", (7, 6), swapped=True),
}


def inputs_for(graph, count=24):
    return np.random.default_rng(1).normal(size=(count, *graph.input_shape)).astype(np.float32)


def codes_apart(content, graph, x):
    """Return by how many of its last layer's codes an int8 graph differs from ONNX Runtime."""
    scale = graph.layers[-2].result
    ours = scale.values(integer_logits(graph, graph.scheme.input_codes(x)))
    return np.rint(np.abs(ours - oracle(content, x)) / scale.step)


def assert_runs_as(content, graph, x):
    if isinstance(graph.scheme, FloatScheme):
        np.testing.assert_allclose(integer_logits(graph, x), oracle(content, x), 1e-4, 2e-5)
    else:
        assert codes_apart(content, graph, x).max() <= 1


@pytest.mark.parametrize("name", NODES)
def test_each_node_gives_onnx_runtimes_outputs(name):
    model = Model(*IMAGE)
    # Each channel is copied to the next, which is exact in int8 too: any error is the node's.
    model.add("Conv", np.roll(np.eye(4, dtype=np.float32), 1, 0)[..., None, None])
    NODES[name](model)
    graph = parse_model(content := model.content(), ".onnx")
    assert graph.input_shape == IMAGE
    assert_runs_as(content, graph, x := inputs_for(graph))
    for activations, per_channel in (("QInt8", True), ("QUInt8", False)):
        small = quantised(content, x, activations, per_channel=per_channel)
        assert_runs_as(small, parse_model(small, ".onnx"), x)


def network(*, normalised=False, batch="batch"):
    model = Model(2, 6, 6, batch=batch)
    model.conv(4, 2, 3, 3, strides=[2, 2], pads=[1] * 4), model.add("Relu")
    if normalised:
        model.normalise(4)
    skipped = model.last
    model.conv(4, 1, 3, 3, group=4, pads=[1] * 4), model.add("HardSwish")
    model.add("Concat", skipped, axis=1)
    model.add("Reshape", [batch if isinstance(batch, int) else -1, 72]), model.dense(3, 72)
    return model


def in_form(model, form):
    content = model.content()
    x = inputs_for(parse_model(content, ".onnx"), 64)
    forms = {
        "int8": {"per_channel": True},
        "uint8": {"activations": "QUInt8"},
        "symmetric": {"extra_options": {"ActivationSymmetric": True}},
        "float weights": {"extra_options": {"AddQDQPairToWeight": True, "QuantizeBias": False}},
    }
    return (quantised(content, x, **forms[form]) if form in forms else content), x


@pytest.fixture
def rounding_once(monkeypatch):
    """The reference rounds a layer's sums once, as ONNX does. TFLite Micro rounds them twice."""

    def codes(sums, bias, multipliers, shifts, zero_point, limits):
        real = (sums.astype(float) + bias) * multipliers * 2.0 ** (shifts - 31)
        return np.clip(np.rint(real) + zero_point, *limits).astype(np.int8)

    monkeypatch.setattr("pscmia.models._fixed_point.sums_to_codes", codes)


@pytest.mark.usefixtures("rounding_once")
@pytest.mark.parametrize("form", ["float", "int8", "uint8", "symmetric", "float weights"])
def test_a_shadow_is_written_into_the_file_and_onnx_runtime_runs_it(form):
    content, x = in_form(network(normalised=form in ("float", "uint8")), form)
    graph = parse_model(content, ".onnx")
    assert_runs_as(content, graph, x)
    labels = x.mean(axis=(2, 3)).argmax(axis=1)
    shadow = train(
        graph, graph.scheme.input_codes(x), labels, Recipe(epochs=60, learning_rate=0.02), seed=0
    )
    patched = rewritten(content, ".onnx", shadow)
    assert_runs_as(patched, shadow, x)
    assert (oracle(patched, x).argmax(axis=1) == labels).mean() > 0.8
    old, new = (stored_constants(each, ".onnx") for each in (content, patched))
    assert [(e.shape, e.dtype) for e in old] == [(e.shape, e.dtype) for e in new]
    assert len(old) == (10 if form in ("float", "uint8") else 6)
    # In int8, batch normalisation keeps its variance.
    assert sum(map(np.array_equal, old, new, strict=False)) == (form == "uint8")


def test_with_fixed_scales_only_the_stored_constants_change():
    content, x = in_form(network(), "uint8")
    graph = with_fixed_scales(parse_model(content, ".onnx"))
    shadow = train(graph, graph.scheme.input_codes(x), np.arange(64) % 3, Recipe(epochs=2), seed=0)
    patched = rewritten(content, ".onnx", shadow)
    for old, new in zip(*(stored_constants(e, ".onnx") for e in (content, patched)), strict=True):
        content = content.replace(old.tobytes(), new.tobytes())
    assert content == patched


@pytest.mark.parametrize("form", ["float", "int8"])
def test_a_chip_takes_channels_first_inputs(form, tmp_path):
    content, x = in_form(network(normalised=True), form)
    (path := tmp_path / "model.onnx").write_bytes(content)
    host, chip = (pscmia.infer(path, x[:6], board=each).outputs for each in (None, "stm32f3"))
    np.testing.assert_allclose(chip, host, 1e-4, 1e-5)
    expected = oracle(content, x[:6])
    assert (chip.argmax(axis=1) == expected.argmax(axis=1)).all()
    np.testing.assert_allclose(chip, expected, atol=0.03 * np.ptp(expected))


def test_a_firmware_generated_from_onnx_is_patched_and_its_shadow_saved_as_onnx(tmp_path):
    model, run = Model(40), tmp_path / "run"
    model.dense(2, 40)
    (path := tmp_path / "model.onnx").write_bytes(content := model.content())
    weights, bias = (",".join(map(str, e.ravel())) for e in stored_constants(content, ".onnx"))
    source = (
        f"const float w[] = {{{weights}}};\nconst volatile float b[] = {{{bias}}};\n"
        "#define PREDICT for (int o = 0; o < 2; o++) { scores[o] = b[o]; "
        "for (int i = 0; i < 40; i++) scores[o] += features[i] * w[40 * o + i]; }\n"
    )
    x = inputs_for(parse_model(content, ".onnx"), 300)
    np.savez(data := tmp_path / "data.npz", x=x, y=oracle(content, x).argmax(axis=1))
    np.savetxt(members := tmp_path / "members.txt", np.arange(100), "%d")
    ends = {"entry": "classify", "input": "features", "output": "scores"}
    settings = {"data": data, "members": members, "shadows": 1, "training": {"epochs": 2}}
    elf = generated(tmp_path / "app.elf", source)
    pscmia.prepare(model=path, firmware=elf, out=run, **ends, **settings)
    shadow = run / "models/shadow1.onnx"
    found = pscmia.infer(run / "firmware/shadow1.elf", x[:4], model_file=shadow, **ends).outputs
    np.testing.assert_allclose(found, oracle(shadow.read_bytes(), x[:4]), 1e-4, 1e-5)
    assert shadow.read_bytes() != content


def test_an_example_batch_of_several_records_counts_as_one():
    graph = parse_model(network(batch=8).content(), ".onnx")
    assert_runs_as(network().content(), graph, inputs_for(graph))


def test_the_input_scale_is_found_behind_a_normalisation_in_floats():
    model = Model(3, 8)
    model.add("Sub", np.float32([[100], [120], [90]])), model.add("Div", 50.0), model.conv(2, 3, 8)
    x = np.random.default_rng(0).uniform(0, 255, (64, 3, 8)).astype(np.float32)
    graph = parse_model(content := quantised(model.content(), x), ".onnx")
    assert graph.scheme.fixed_scales
    assert codes_apart(content, graph, x).mean() < 1


def test_a_quantised_probability_keeps_its_threshold():
    model = Model(5)
    model.add("Gemm", model.random(1, 5), np.float32([-1]), transB=1), model.add("Sigmoid")
    content, x = in_form(model, "uint8")
    graph, probabilities = (
        as_classifier(parse_model(content, ".onnx"), ""),
        oracle(content, x)[:, 0],
    )
    is_clear = np.abs(probabilities - 0.5) > 0.01
    labels = predicted_labels(graph, graph.scheme.input_codes(x))
    np.testing.assert_array_equal(labels[is_clear], probabilities[is_clear] > 0.5)
    assert 0 < labels.sum() < len(labels)
