"""The adaptive attack, defences in training, the gate and the study."""

import evidence
import numpy as np
import pytest
from helpers import SMALL, read_csv, save_noise
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import pscmia
from pscmia.attacks import ATTACKS
from pscmia.models import Recipe, float_logits, fully_connected
from pscmia.models.training import train
from pscmia.models.training._descent import (
    _clipped_noisy_sum,
    _Epoch,
    _Hyperparameters,
    _poisson_epoch,
)
from pscmia.models.training._privacy import noise_multiplier
from pscmia.sca._regression import _PENALTIES, Ridge
from pscmia.shadows import Plan


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    data = save_noise(tmp_path_factory.mktemp("data") / "x.npz", classes=tuple("abcdef"), each=200)
    options = {"data": data, "defence": ["none", "pad"], "captures": 2, **SMALL}
    result = pscmia.study("defences", out=tmp_path_factory.mktemp("defences"), **options)
    return result.page.parent / "defences"


@pytest.mark.xdist_group("defences")
def test_moving_the_leak_out_of_the_window_shows_as_no_defence(study):
    auc = {(r["defence"], r["attack"]): float(r["auc"]) for r in read_csv(study / "attacks.csv")}
    assert auc["none", "calibrated"] > 0.7
    assert max(auc["pad", "calibrated"], auc["pad", "pscmia"]) < 0.6
    assert auc["pad", "on_device"] > auc["none", "on_device"] - 0.04
    assert auc["pad", "adaptive"] > max(auc["none", "adaptive"] - 0.04, 0.7)


@pytest.mark.xdist_group("defences")
def test_the_study_sets_benefit_beside_cost(study):
    none, pad = read_csv(study / "defences.csv")
    assert float(pad["auc"]) > 0.7
    assert pad["test_accuracy"] == none["test_accuracy"]
    assert all(int(pad[cost]) > int(none[cost]) for cost in ("cycles", "flash_bytes", "ram_bytes"))
    assert (study / "defences.png").is_file()
    tables, cells = (study / "index.html").read_text().split("<h2>Cells</h2>")
    assert "arch: fc · board: stm32f3" in tables
    assert "<td>fc</td>" not in tables
    assert "<td>pad</td>" in cells


def test_hardened_firmware_meets_adaptive_and_gets_no_all_clear_without_it(small_data, tmp_path):
    given = {"data": small_data, "harden": "full", "out": tmp_path / "run", **SMALL}
    plan = Plan.of(pscmia.Settings(**given))
    assert (plan.settings.attack[:2], plan.settings.repeats) == (("adaptive", "calibrated"), 1)
    result = pscmia.audit(**given, attack="pscmia", max_auc=0.99)
    assert (result.verdict, result.gate.passed) == ("inconclusive", False)
    assert "must be judged by attacks that adapt" in result.reason
    assert result.target.cycles > 2 * result.target.plain_cycles > 0
    for words in (
        f"the {result.target.plain_cycles:,.0f} of",
        "not masked: none",
        "the predicted labels",
    ):
        assert words in result.html
    header, code = pscmia.export(result.path, out=tmp_path / "c")
    assert "#define MASK 1" in code.read_text()
    assert "#define PSCMIA_INPUTS 40" in header.read_text()


def test_a_secret_in_two_shares_falls_to_the_products():
    class Blank:
        groups, split = np.empty(0), 0

        def logits(self, inputs):
            return np.zeros((len(inputs), 2), np.float32)

    def device(seed, count):
        rng, member = np.random.default_rng(seed), np.arange(count) % 2 == 0
        logits = np.float32(np.outer(rng.normal(3 * member), [1, -1]))
        traces, mask = rng.normal(size=(count, 600)), rng.choice([-1, 1], count)
        traces[:, 100] += 3 * mask
        traces[:, 450] += 3 * mask * np.where(logits[:, 0] > 1.5, 1, -1)
        known = evidence.known(np.zeros(count, int), [Blank()])
        return evidence.power(known, traces, logits if seed == 0 else None), member

    (profiling, member), (target, truth) = device(0, 1500), device(1, 500)
    (attack := ATTACKS["calibrated_no_label"]()).fit(profiling, member)
    assert roc_auc_score(truth, attack.score(target)) > 0.85


@pytest.mark.parametrize("block", [4096, 7])
def test_the_ridge_is_scikit_learns_and_answers_each_row_from_the_others(block, monkeypatch):
    monkeypatch.setattr("pscmia.sca._regression._RIDGE_ROWS", block)
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(0.3, 1, (90, 30)))
    truth = np.float32(x[:60, :2] + rng.normal(size=(60, 2)))
    ours, unit = Ridge(x[:60], truth), x[:60].var(axis=0).mean() * 60
    theirs = RidgeCV(_PENALTIES * unit).fit(x[:60], truth)
    np.testing.assert_allclose(ours.predict(x[60:]), theirs.predict(x[60:]), atol=1e-3)
    held_out = cross_val_predict(RidgeCV([theirs.alpha_]), x[:60], truth, cv=60)
    np.testing.assert_allclose(ours.held_out, held_out, atol=1e-3)


def test_the_gate_looks_at_the_upper_end_of_the_interval(run, small_result):
    highest = max(
        small_result.attacks[name].auc_ci[1]
        for name in ("calibrated", "on_device", "pscmia", "poi")
    )
    assert pscmia.analyze(run, max_auc=highest).gate.passed
    assert not pscmia.analyze(run, max_auc=highest - 1e-4).gate.passed


@pytest.mark.parametrize(
    "defence", [{"patience": 2}, {"teachers": 4}, {"weight_decay": 50}, {"dp_epsilon": 1}]
)
def test_a_defence_in_training_stops_memorising_and_still_learns(defence):
    rng = np.random.default_rng(0)
    x = rng.integers(-100, 100, (1200, 60), np.int8)
    y, blank = np.int32(x[:, 0] + rng.normal(0, 40, 1200) > 0), fully_connected((60,), (32,), 2)

    def accuracies(**more):
        recipe = Recipe(epochs=40, batch_size=100, learning_rate=0.01, **more)
        # Early stopping picks its epoch on 90 records, so one seed's accuracy varies by 7 points.
        models = [train(blank, x[:600], y[:600], recipe, seed=seed) for seed in range(5)]
        right = np.array([float_logits(each, x).argmax(axis=1) == y for each in models])
        return right[:, :600].mean(), right[:, 600:].mean()

    (plain_train, plain_test), (on_members, on_others) = accuracies(), accuracies(**defence)
    assert on_members < plain_train - 0.03
    assert on_members - on_others < plain_train - plain_test
    assert on_others > 0.6


def test_no_teacher_labels_a_record_of_a_person_whom_it_saw():
    rng, groups = np.random.default_rng(0), np.arange(400) // 10
    x = np.int8(rng.integers(-100, 100, (40, 60))[groups] + rng.integers(-5, 5, (400, 60)))
    y, blank = np.int32(groups % 2), fully_connected((60,), (32,), 2)
    recipe = Recipe(epochs=40, batch_size=100, learning_rate=0.01, teachers=4)
    alone, together = (
        np.mean(float_logits(train(blank, x, y, recipe, seed=0, groups=each), x).argmax(1) == y)
        for each in (None, groups)
    )
    assert alone > 0.95
    assert together < 0.75


def test_dp_sgd_clips_each_record_adds_its_noise_and_stays_within_epsilon():
    import jax
    from prv_accountant.dpsgd import DPSGDAccountant

    own = {"a": np.float32([[3, 0], [0.3, 0], [9, 9]]), "b": np.float32([[4], [0.4], [9]])}
    step, rates = (
        _Epoch(None, 0, np.array([True, True, False])),
        _Hyperparameters(0, 1, None, 1, 0, jax.random.key(0)),
    )
    found = _clipped_noisy_sum(own, step, rates)
    np.testing.assert_allclose([*found["a"], *found["b"]], [0.9, 0, 1.2], rtol=1e-6)
    noise = _clipped_noisy_sum({"a": np.zeros((3, 9999))}, step, rates._replace(noise=3, clip=2))
    assert noise["a"].std() == pytest.approx(6, rel=0.03)
    epoch = _poisson_epoch(50_000, np.arange(500), np.random.default_rng(0))
    assert (
        epoch.is_sampled.sum(axis=1).mean(),
        epoch.is_sampled.sum(axis=1).std(),
    ) == pytest.approx((100, 10), abs=1.5)
    accountant = DPSGDAccountant(noise_multiplier(1 / 6, 240, 1, 1e-5), 1 / 6, 240, 0.01)
    assert 0.9 < accountant.compute_epsilon(1e-5, 240)[2] <= 1
