"""Layers from the settings, and models that come trained."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import random_inputs, read_csv, read_npz
from test_bitnet import section
from watch import make_data

import pscmia
from pscmia import InputError
from pscmia.data import Dataset, load_dataset, model_inputs, set_aside
from pscmia.models import (
    Graph,
    Int8Scheme,
    LayerSettings,
    Recipe,
    custom,
    float_logits,
    fully_connected,
    int8,
    integer_logits,
    predicted_labels,
    with_scheme,
)
from pscmia.models._product import add_product
from pscmia.models.importers import load_model
from pscmia.models.importers._tflite import read_tflite
from pscmia.models.training import train
from pscmia.run import resolve_settings
from pscmia.shadows import Plan
from pscmia.shadows._epoch_search import EpochSearch, Mismatch

tflite_models = pytest.importorskip("tflite_models")

EXAMPLES = Path(__file__).parents[1] / "examples"
FASHION = Path("/usr/share/datasets/fashion-mnist")
QUICK = {"shadows": 1, "references": 2, "repeats": 1}


def layers(*listed):
    return [LayerSettings(**each) for each in listed]


def save(graph, path):
    np.savez(path, **graph.to_arrays())
    return path


@pytest.fixture(scope="module")
def digits():
    data = load_dataset("digits")
    return np.int8(data.x[:, 2:-2:2, 2:-2:2] // 2), data.labels


@pytest.mark.parametrize(("bits", "board"), [(1, "xmega"), (2, "stm32f3"), (4, "stm32f3")])
def test_narrow_layers_learn_and_run_on_a_chip_from_packed_weights(digits, tmp_path, bits, board):
    x, y = digits
    listed = layers(
        {"kind": "conv", "outputs": 7, "bits": bits},
        {"kind": "depthwise", "padding": "same", "stride": 2, "bits": bits, "activation": "relu6"},
        {"kind": "average_pool", "size": 2, "stride": 1},
        {"kind": "dense", "outputs": 99, "bits": bits},
    )
    recipe = Recipe(epochs=15, batch_size=32, learning_rate=0.01)
    graph = train(custom((12, 12), listed, 10), x[::5], y[::5], recipe, seed=0)
    assert (predicted_labels(graph, x[1::5]) == y[1::5]).mean() > 0.75
    assert set(graph.layers[3].weights.flat) == set(int8.odd_levels(bits))
    ran = pscmia.infer(save(graph, tmp_path / "model.npz"), x[:8], board=board)
    np.testing.assert_array_equal(ran.outputs, integer_logits(graph, x[:8]))
    assert ran.flash_bytes < 14_000 + 99 * 112 * bits / 8


@pytest.mark.parametrize("seed", range(2))
def test_the_quantised_graph_computes_what_was_trained(seed):
    from pscmia.models.training import _tflite as module

    model = tflite_models.Model([1, 9, 8, 2], seed).convolution().residual().depthwise().pool()
    graph = read_tflite((model.mean() if seed % 2 else model).flatten().dense(5).content())
    x = random_inputs(graph, 200)
    trained = train(graph, x, np.arange(200) % 5, Recipe(epochs=1), seed=0)
    network, weights = module._network(trained, trained.scheme.input_scale, x), {}
    for layer, each in zip(trained.weighted, network.trained, strict=True):
        weights[layer.name] = (layer.weights.T * layer.steps / each.gains).T
        weights[f"{layer.name}.bias"] = layer.bias * layer.steps * layer.given[0].step
    expected, logits = np.asarray(module._logits(network, weights, x)), float_logits(trained, x)
    assert np.abs(logits - expected).mean() < 0.02 * np.ptp(expected)
    assert [len(a.steps) for a in trained.weighted] == [len(a.steps) for a in graph.weighted]
    again = Graph.from_arrays(trained.to_arrays())
    np.testing.assert_array_equal(integer_logits(again, x), integer_logits(trained, x))
    other = int8.Scale(graph.scheme.input_scale.step * 1.2, graph.scheme.input_scale.zero_point + 9)
    moved = float_logits(
        with_scheme(trained, Int8Scheme(other)), other.codes(graph.scheme.input_scale.values(x))
    )
    assert np.abs(moved - logits).mean() < 0.02 * np.ptp(expected)


def test_what_a_gpu_runs_gives_the_logits_and_the_gradients_of_the_cpus_kernels(monkeypatch):
    import jax

    from pscmia.models.training import _tflite as module

    model = tflite_models.Model([1, 9, 8, 2], 3).convolution().depthwise().convolution()
    graph, rng = read_tflite(model.flatten().dense(3).content()), np.random.default_rng(0)
    x, weights = random_inputs(graph, 5), {}
    for layer in graph.weighted:
        weights[layer.name] = np.float32(layer.weights / 200)
        weights[f"{layer.name}.bias"] = rng.random(len(layer.weights), np.float32)
    network = module._network(graph, graph.scheme.input_scale, x)

    def slopes():
        total = jax.value_and_grad(lambda w, x: (module._logits(network, w, x) ** 2).sum())
        # DP-SGD takes each record's own gradient.
        each = jax.vmap(total, (None, 0))
        return jax.tree.leaves(jax.jit(lambda w: (total(w, x), each(w, x[:, None])))(weights))

    on_cpu = slopes()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for ours, theirs in zip(on_cpu, slopes(), strict=True):
        assert np.abs(ours).max() > 0
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * np.abs(ours).max())


def test_records_that_are_learnt_are_left_out_of_the_gradient():
    import jax

    from pscmia.models.training import _tflite as module

    model = tflite_models.Model([1, 9, 8, 2], 3).convolution().depthwise().pool()
    graph = read_tflite(model.flatten().dense(3).content())
    x, weights = (
        random_inputs(graph, 4),
        {e.name: np.float32(e.weights / 200) for e in graph.weighted},
    )
    weights |= {f"{e.name}.bias": np.ones(len(e.weights), np.float32) for e in graph.weighted}
    network = module._network(graph, graph.scheme.input_scale, x)

    def gradient(x, shares):
        return jax.jit(jax.grad(lambda w: module._logits(network, w, x)[:, 0] @ shares))(weights)

    mixed, kept = (
        gradient(x, np.float32([1, 0.005, 0.02, 0])),
        gradient(x[::2], np.float32([1, 0.02])),
    )
    for name in weights:
        assert np.abs(kept[name]).max() > 0
        np.testing.assert_allclose(mixed[name], kept[name], atol=1e-5 * np.abs(kept[name]).max())


@pytest.mark.parametrize("seed", range(12))
def test_a_convolution_a_pool_and_their_gradients_are_xlas(seed):
    import jax

    from pscmia.models.training._host_layers import convolution, max_pool

    rng, layout = np.random.default_rng(seed), ("NHWC", "OHWI", "NHWC")
    size, stride, gap = (tuple(rng.integers(1, most, 2).tolist()) for most in (5, 3, 3))
    # The wide one takes several tiles. The last two are depthwise, and grouped.
    kinds = [(1, 1, 1), (1, 5, 1), (3, 4, 1), (70, 130, 1), (5, 10, 5), (6, 4, 2)]
    (channels, outputs, groups), padding = kinds[seed % 6], "SAME" if seed < 6 else "VALID"
    window, plane = int8.Window.over((19, 14), size, stride, gap, padded=seed < 6)
    pool, pooled = int8.Window.over(plane, (2, 3), (2, 1), (1, 1), padded=True)
    shapes = (outputs, *size, channels // groups), outputs, (2, 19, 14, channels)
    operands = [rng.standard_normal(shape, np.float32) for shape in shapes]
    slope = rng.standard_normal((2, *pooled, outputs), np.float32)

    def xla(filters, bias, x):
        sums = jax.lax.conv_general_dilated(x, filters, stride, padding, None, gap, layout, groups)
        limited = (sums + bias).clip(0, 6)
        return jax.lax.reduce_window(
            limited, -np.inf, jax.lax.max, (1, 2, 3, 1), (1, 2, 1, 1), "SAME"
        )

    def ours(*operands):
        planes = convolution(window, (*plane, outputs), (0, 6), *operands)
        return max_pool(pool, slope.shape[1:], planes)

    @partial(jax.jit, static_argnums=0)
    def results(function, *operands):
        value, back = jax.vjp(function, *operands)
        return value, *back(slope)

    for mine, theirs in zip(results(ours, *operands), results(xla, *operands), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize(("sure_at", "last"), [(100, [91]), (130, [91, 181])])
def test_the_search_tries_a_longer_run_only_if_that_could_match(sure_at, last):
    search, rounds = EpochSearch(32, 1.0), []
    for lengths in search.rounds():
        rounds.append(lengths)
        search.tried |= {n: Mismatch(min(n / 64 - 1, 0), 0, n / sure_at - 1) for n in lengths}
    assert rounds[-1] == last


@pytest.mark.parametrize(
    ("other", "is_taken"),
    [
        (Mismatch(0.01, -0.015, -0.06), True),
        (Mismatch(0.01, -0.03, 0.02), False),
        (Mismatch(0.01, 0, -0.1), False),
    ],
)
def test_a_higher_learning_rate_must_match_the_target_as_well(other, is_taken):
    search = EpochSearch(32, 0.99)
    search.tried = {64: Mismatch(-0.05, 0, -0.4), 91: Mismatch(0.01, 0, 0.02)}
    assert (search.is_long, search.is_as_good(other)) == (True, is_taken)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [1, 8, 17, 32, 45])
@pytest.mark.parametrize("by_column", [False, True])
def test_the_product_is_numpys_and_writes_nothing_beside_it(kind, columns, by_column):
    rng = np.random.default_rng(columns)
    values, matrix = (rng.integers(-9, 9, shape).astype(kind) for shape in (200, (5, columns)))
    rows, steps = rng.integers(100, size=13), rng.integers(50, size=5)
    result = np.ones((13, columns + 3), kind)
    add_product(
        values, rows, steps, matrix, result.ravel(), np.arange(13) * (columns + 3), by_column
    )
    read = values[(rows[:, None] + steps)[..., None] + by_column * np.arange(columns)]
    np.testing.assert_array_equal(result, 1 + np.pad((read * matrix).sum(axis=1), ((0, 0), (0, 3))))


def test_training_takes_none_of_a_graphs_weights():
    graph = read_tflite(tflite_models.Model([1, 6], 0).dense(3).content())
    other = replace(
        graph,
        layers=(replace(graph.layers[0], weights=0 * graph.layers[0].weights), graph.layers[1]),
    )
    x, y = random_inputs(graph, 30), np.arange(30) % 3
    a, b = (train(each, x, y, Recipe(epochs=1), seed=0) for each in (graph, other))
    np.testing.assert_array_equal(a.layers[0].weights, b.layers[0].weights)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"layers": [{"kind": "lstm"}]}, "layers.1.kind has 'lstm'"),
        ({"layers": [{"outputs": 3}]}, "layers.1.kind is missing"),
        ({"layers": [{"kind": "dense", "units": 3}]}, "unknown setting of layer 1 'units'"),
        ({"layers": [{"kind": "dense", "bits": 3}]}, "layers.1.bits has 3"),
        ({"layers": [{"kind": "max_pool", "bits": 2}]}, "layer 1: a max_pool layer has no bits"),
        ({"layers": [{"kind": "dense"}, {"kind": "dense"}]}, "layer 1 needs outputs"),
        ({"layers": [{"kind": "depthwise", "size": 41}]}, "window of 41 x 1, on 40 x 1 values"),
        ({"layers": [{"kind": "dense", "outputs": 10**6}] * 2}, "bytes of flash"),
        ({"layers": [{"kind": "dense"}], "arch": "cnn"}, "arch and --model, --firmware or layers"),
        ({"scale": 2}, "scale needs --model"),
        ({"model": "a.tflite", "data": None}, "needs --data, .* and --members"),
    ],
)
def test_a_bad_architecture_is_refused(small_data, given, words):
    with pytest.raises(InputError, match=words):
        Plan.of(resolve_settings(None, {"data": small_data} | given))


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """A model with one logistic output that has memorised 400 of 2,000 random records."""
    folder, rng = tmp_path_factory.mktemp("outside"), np.random.default_rng(0)
    model = tflite_models.Model([1, 40], 2).dense(48).dense(1).probabilities("LOGISTIC")
    graph = read_tflite(model.content())
    hidden, last = (
        replace(e, bounds=b)
        for e, b in zip(graph.layers, [(0, np.inf), int8.UNBOUNDED], strict=False)
    )
    graph = replace(graph, layers=(hidden, last, *graph.layers[2:]))
    x, y = rng.normal(size=(2000, 40)), rng.integers(2, size=2000)
    np.savez(folder / "data.npz", x=x, y=np.array(["no", "yes"])[y])

    def trained(rows, name, epochs=100, scale=graph.scheme.input_scale):
        recipe, blank = (
            Recipe(epochs=epochs, learning_rate=0.01),
            replace(graph, scheme=Int8Scheme(scale)),
        )
        return save(train(blank, scale.codes(x[rows]), y[rows], recipe, seed=1), folder / name)

    np.savetxt(folder / "members.txt", np.arange(0, 2000, 5))
    files = {"data": folder / "data.npz", "members": folder / "members.txt"}
    return files | {"model": trained(np.arange(0, 2000, 5), "model.npz")}, trained


def test_a_trained_model_is_audited_with_matched_shadows_or_with_ones_own(outside, tmp_path):
    given, trained = outside
    given = given | {"out": tmp_path / "run", "shadows": 2, "references": 4, "repeats": 1}
    result = pscmia.audit(**given)
    assert (result.verdict, result.target.members, result.shadows.members) == ("leaks", 400, 400)
    assert result.target.train_accuracy > 0.99
    assert result.shadows.matched
    assert result.epsilon is None, "the list is no toss of a coin"
    assert not any("surer" in note for note in result.notes)
    assert result.attacks["correctness"].auc == pytest.approx(0.75, abs=0.03)
    assert "pscmia&#39;s own kernels" in result.html
    report = (result.path / "report.json").read_text()
    assert json.loads(report)["settings"]["training"]["epochs"] == result.shadows.recipe.epochs
    assert str(given["data"].parent) not in report + result.html
    assert all(
        (int(row["record"]) % 5 == 0) == (row["member"] == "1")
        for row in read_csv(result.path / "scores.csv")
    )
    shutil.rmtree(result.path / "cache")
    assert pscmia.analyze(result.path, attack="rmia").attacks["rmia"] == result.attacks["rmia"]

    splits = [np.loadtxt(path, int) for path in sorted(result.path.glob("splits/*.txt"))]
    assert not np.isin(splits, result.records).any()
    own = [
        trained(rows, f"own{at}.npz", scale=int8.Scale(0.04, at)) for at, rows in enumerate(splits)
    ]
    for change, words in (
        ({"shadow_models": own[::-1]}, "fits the split of shadow2"),
        ({"shadow_models": [own[0], own[0]]}, "has the weights of shadow1"),
        ({"shadow_models": [given["model"]]}, "has the weights of target"),
        ({"shadow_models": own, "seed": 1}, "another splits/shadow1.txt"),
    ):
        with pytest.raises(InputError, match=words):
            pscmia.prepare(**given | change)
    again = pscmia.audit(**given, shadow_models=own, attack=["pscmia", "calibrated"])
    assert (again.verdict, again.shadows.handed_in, again.shadows.matched) == ("leaks", True, True)
    np.testing.assert_array_equal(again.records, result.records)


def test_a_learning_rate_of_ones_own_is_never_doubled_even_if_it_is_the_default(outside):
    free = Plan.of(resolve_settings(None, outside[0]))
    own = {"training": {"learning_rate": free.recipe.learning_rate}}
    fixed = Plan.of(resolve_settings(None, outside[0] | own))
    assert (free.may_double_rate, fixed.may_double_rate) == (True, False)
    assert free.key() != fixed.key()


def test_badly_matched_shadows_are_reported(outside, tmp_path):
    options = {"training": {"epochs": 1}, "attack": "loss", "out": tmp_path}
    result = pscmia.audit(**outside[0], **QUICK, **options)
    assert (result.shadows.matched, result.verdict) == (False, "inconclusive")
    assert "may understate the leak" in result.html


def test_data_that_do_not_fit_the_model_are_refused_with_the_cause(outside, tmp_path):
    given, (x, y) = outside[0], read_npz(outside[0]["data"]).values()
    scale = load_model(given["model"]).scheme.input_scale

    def inputs(x=x, y=y, **more):
        np.savez(tmp_path / "data.npz", x=x, y=y)
        return Plan.of(resolve_settings(None, given | {"data": tmp_path / "data.npz"} | more)).data

    clean, shifted = inputs(), np.int32(1000 * x + 5000)
    np.testing.assert_array_equal(inputs(scale.codes(x)).x, clean.x)
    assert np.abs(inputs(shifted, scale=0.001, offset=-5).x.astype(int) - clean.x).max() <= 1
    renamed = np.where(y == "no", "z", "a")
    np.testing.assert_array_equal(inputs(y=renamed, classes=["z", "a"]).labels, clean.labels)
    for arguments, words in (
        ({"x": shifted}, "the data are int32.*--scale and --offset"),
        ({"x": x + 50}, "far outside it"),
        ({"x": x[:, ::-1]}, "near chance.*not scaled as in training.*another order.*other data"),
        ({"y": renamed}, "100% with its classes in the order z, a"),
        ({"x": x[:, :39]}, r"the shape \(39,\), and the model takes \(40,\)"),
        ({"y": np.arange(2000) % 3}, "tells 2 classes apart, and the data have 3"),
        ({"train_size": 900}, "use --train-size 400 or less"),
    ):
        with pytest.raises(InputError, match=words):
            inputs(**arguments)


def test_a_bitnetmcu_header_is_audited_with_a_temperature_from_its_shadows(tmp_path):
    data, blank = load_dataset("digits"), fully_connected((256,), (48,), 10)
    narrow = (
        replace(e, bits=4, levels=int8.odd_levels(4)) if e in blank.weighted else e
        for e in blank.layers
    )
    x, recipe = model_inputs(data.x).reshape(-1, 256), Recipe(epochs=60, learning_rate=0.01)
    graph, text = (
        train(replace(blank, layers=tuple(narrow)), x[::10], data.labels[::10], recipe, seed=0),
        "",
    )
    for number, layer in enumerate(graph.weighted):
        codes = 8 * (layer.weights < 0) + np.abs(layer.weights) // 2
        words = [hex(word) for word in codes.reshape(-1, 8) @ (1 << np.arange(28, -1, -4))]
        sizes = dict(zip(("outgoing_weights", "incoming_weights"), codes.shape, strict=True))
        text += section(number, "uint32_t", words, bitperweight=4, **sizes)
    (tmp_path / "model.h").write_text(text)
    np.save(tmp_path / "members.npy", np.arange(0, 5000, 10))
    given = {"model": tmp_path / "model.h", "members": tmp_path / "members.npy", "data": "digits"}
    options = {"offset": -data.x.mean(), "board": "xmega", "attack": "confidence"}
    result = pscmia.audit(**given, **options, **QUICK, out=tmp_path / "run")
    assert result.target.train_accuracy == 1
    assert result.shadows.matched
    expected = np.exp(float_logits(graph, x[result.records]))
    found = np.exp(result.scores["confidence"])
    assert np.abs(found - expected.max(axis=1) / expected.sum(axis=1)).mean() < 0.1


def test_the_keras_example(tmp_path):
    if not FASHION.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    small = {"train_size": 600, "training": {"epochs": 24}, "attack": ["calibrated", "pscmia"]}
    config = EXAMPLES / "keras_fashion/audit.toml"
    result = pscmia.audit(config, data=FASHION, out=tmp_path, **QUICK, **small)
    assert result.verdict == "leaks"
    assert result.target.train_accuracy == pytest.approx(0.9915)
    assert result.attacks["calibrated"].auc > result.attacks["pscmia"].auc


def test_the_watch_example(tmp_path):
    make_data.main(tmp_path / "watch.npz")
    small = QUICK | {"train_size": 400, "attack": ["pscmia", "loss"], "out": tmp_path / "run"}
    result = pscmia.audit(EXAMPLES / "watch/audit.toml", data=tmp_path / "watch.npz", **small)
    assert result.target.train_accuracy > result.target.test_accuracy > 3 / 7
    assert 60 <= result.groups <= 70
    assert "kind depthwise; size 3; bits 4" in result.html


@pytest.fixture
def plan(outside, tmp_path):
    """Plan the audit of the `outside` model after a change to its files."""
    given, (x, y) = outside[0], read_npz(outside[0]["data"]).values()

    def call(change, run=lambda settings: Plan.of(resolve_settings(None, settings))):
        changed = {"x": x, "y": y, "members": np.arange(0, 2000, 5)}
        changed |= change(**changed)
        np.savetxt(tmp_path / "members.txt", changed.pop("members"))
        np.savez(tmp_path / "data.npz", **changed)
        return run(given | {"data": tmp_path / "data.npz", "members": tmp_path / "members.txt"})

    return call


def reordered(order):
    return lambda x, y, members: {"x": x[order], "y": y[order]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda members, **_: {"members": members + 1}, "as if the list counted from 1"),
        (lambda members, **_: {"members": members + 2}, "the rows 2 before them"),
        (lambda members, **_: {"members": members + 5}, "subtract 1 if the list counts from 1"),
        (reordered(np.delete(range(2000), 1501)), "of 100 rows in .* 1 before them"),
        (reordered(np.arange(2000)[::-1]), "100.0% of"),
        (reordered(np.argsort(np.arange(2000) % 5 != 0, kind="stable")), r"rows from about \d to"),
        (lambda x, **_: {"x": 255 * x}, "far outside it, so they are not scaled as in training"),
        (lambda x, **_: {"x": x / 20}, "if they run from .* check --scale"),
    ],
)
def test_a_list_or_a_scale_that_is_not_the_models_is_refused(plan, change, words):
    with pytest.raises(InputError, match=words):
        plan(change)


def test_a_list_for_another_order_of_the_data_gets_no_all_clear(plan, tmp_path):
    """The model is right on 60% of any rows, so the list is not refused as near chance."""
    options = QUICK | {"attack": "poi", "max_auc": 0.9, "training": {"epochs": 2}}
    shuffled = reordered(np.random.default_rng(1).permutation(2000))
    result = plan(shuffled, lambda given: pscmia.audit(**given, **options, out=tmp_path / "run"))
    assert (result.verdict, result.gate.passed) == ("inconclusive", False)
    assert "may belong to another order of the data" in result.reason


def test_the_train_size_that_a_refusal_advises_works():
    x, member = (
        np.random.default_rng(0).integers(-99, 99, (569, 9), np.int8),
        np.arange(569) % 5 > 0,
    )
    split = partial(set_aside, Dataset.from_arrays(x, x[:, 0] > 25), member, shadows=4, seed=0)
    with pytest.raises(InputError, match="use --train-size 455 or less"):
        split(captured=5000)
    for size in (455, 454, 114, 113, 50):
        assert split(captured=size).partitions[-1].member.sum() == size


def test_members_of_a_class_without_non_members_get_no_all_clear(plan, tmp_path):
    def without(x, y, members):
        kept = np.isin(range(len(y)), members) | (y == y[0])
        return {"x": x[kept], "y": y[kept], "members": np.cumsum(kept)[members] - 1}

    options = QUICK | {"attack": "poi", "max_auc": 1, "training": {"epochs": 2}, "train_size": 50}
    result = plan(without, lambda given: pscmia.audit(**given, **options, out=tmp_path / "run"))
    assert not result.gate.passed
    assert "no non-member to compare with" in " ".join([result.reason, *result.notes])
