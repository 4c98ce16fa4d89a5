"""One conformance suite for every attack, and the paper's localisation."""

import sys
import warnings
from dataclasses import fields, replace

import evidence
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import expit, logsumexp
from scipy.stats import norm
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score

from pscmia._arrays import full_scale
from pscmia.attacks import (
    ATTACKS,
    LabelEvidence,
    OutputEvidence,
    PerClass,
    ProfilingEvidence,
    Sees,
    best_threshold,
)
from pscmia.attacks._extra_trees import extra_trees
from pscmia.attacks._references import margins
from pscmia.attacks.outputs._label_only import boundary_distance, path_to_fixed_point
from pscmia.sca import localise
from pscmia.traces import Traces


def records(kind, count, seed):
    """Members are surer of their class, and draw more power in one class and less in the other."""
    rng = np.random.default_rng(seed)
    labels, member = np.arange(count) % 2, rng.random(count) < 0.5
    logits = rng.normal(size=(count, 2)) + 6 * np.eye(2)[labels] * member[:, None]
    power = rng.normal(size=(count, 80))
    power[:, 10:30] += ((2 * labels - 1) * (member - 0.5))[:, None]
    power[:, 40:60] += np.repeat(logits, 10, axis=1)
    inputs = full_scale(rng.normal(size=(count, 30)))
    directions = inputs - inputs.mean(axis=1, keepdims=True)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    def query(_, queries):
        """Right near a member, and wrong near any other record."""
        nearest = (queries @ directions.T).argmax(axis=1)
        return np.where(member, labels, 1 - labels)[nearest]

    references = [Memoriser(number, seed, inputs, labels) for number in range(16)]

    def given(rows=slice(None), *, own=False):
        groups = (1000 * seed + np.arange(count))[rows]
        known = evidence.known(labels[rows], references, inputs=inputs[rows], groups=groups)
        if kind.sees == Sees.POWER:
            return evidence.power(known, power[rows], logits[rows] if own else None)
        if kind.sees == Sees.SCORES:
            return OutputEvidence(**known, logits=logits[rows])
        return LabelEvidence(**known, query=query, full_scale=True)

    return given, member


class Memoriser:
    """A reference that is sure of half of the records, and its partner of the others."""

    def __init__(self, number, seed, inputs, labels):
        self.split, count = number // 2, len(labels)
        seen = np.random.default_rng([seed, self.split]).permutation(count) % 2 == number % 2
        noise = np.random.default_rng([seed, number, 0]).normal(size=(count, 2))
        self.groups, self.inputs = 1000 * seed + np.flatnonzero(seen), inputs
        self.answers = np.float32(noise + np.eye(2)[labels] * (1 + 5 * seen[:, None]))
        self.weights = np.random.default_rng(number).normal(size=(30, 2))

    def logits(self, inputs):
        return self.answers[(np.float32(inputs) @ unit(self.inputs).T).argmax(axis=1)]

    def labels(self, inputs):
        return (inputs @ self.weights).argmax(axis=1)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


# These compare a record with the model's other records.
RANKING = ("adaptive", "calibrated", "calibrated_no_label", "calibrated_logits", "on_device")


def run(kind, rows=slice(None)):
    """Return the fitted attack's threshold, its scores for `rows` of a target, and the truth."""
    (profiling, known), (target, member) = (records(kind, 400, seed) for seed in (0, 1))
    (attack := kind()).fit(profiling(own=True), known)
    if (threshold := attack.threshold) is None:
        threshold = best_threshold(attack.score(profiling()), known)
    return threshold, attack.score(target(rows)), member[rows]


@pytest.mark.parametrize("kind", [LabelEvidence, OutputEvidence, ProfilingEvidence])
def test_evidence_has_no_membership_and_no_optional_field(kind):
    assert not any("member" in each.name or "None" in str(each.type) for each in fields(kind))


@pytest.mark.parametrize("kind", ATTACKS.values(), ids=ATTACKS)
def test_an_attack_conforms(kind):
    threshold, scores, member = run(kind)
    # on_device has no logits to learn from, only what the references say of the records.
    auc, accuracy = (0.75, 0.65) if kind.name == "on_device" else (0.9, 0.8)
    assert roc_auc_score(member, scores) > auc, "members score higher"
    assert ((scores > threshold) == member).mean() > accuracy
    np.testing.assert_array_equal(run(kind)[1], scores, "the seed fixes the scores")
    if kind.name in RANKING or kind.name == "lira_online":  # That pools the records' variance.
        return
    alone = run(kind, slice(0, 9, 2))[1]
    np.testing.assert_allclose(alone, scores[:9:2], atol=1e-4, err_msg="other records matter")


def test_without_the_label_a_score_does_not_depend_on_it():
    attack = ATTACKS["calibrated_no_label"]()
    given, member = records(attack, 400, 0)
    attack.fit(given(own=True), member)
    flipped = replace(given(), labels=1 - given().labels)
    np.testing.assert_array_equal(attack.score(given()), attack.score(flipped))


def test_margins_are_exact_where_probabilities_round_to_one():
    logits = np.float32([[1, 2, 3], [500, 0, 0], [7, 7, -900]])
    expected = [[row[c] - logsumexp(np.delete(row, c)) for c in range(3)] for row in logits]
    np.testing.assert_allclose(margins(logits), expected, rtol=1e-6, atol=1e-6)


def test_lira_and_rmia_follow_their_formulas_and_skip_references_that_saw_the_record():
    class Fixed:
        split = 0

        def __init__(self, margin, records):
            self.margin, self.groups = margin, np.array(records)

        def logits(self, inputs):
            return np.tile([self.margin, 0.0], (len(inputs), 1))

    references, both = [Fixed(-1, []), Fixed(1, []), Fixed(30, [0, 1])], np.arange(2)
    given = OutputEvidence(
        **evidence.known(0 * both, references), logits=np.float32([[2, 0], [-1, 0]])
    )
    for attack in (lira := ATTACKS["lira"](), rmia := ATTACKS["rmia"]()):
        attack.fit(given, both == 0)
    np.testing.assert_allclose(lira.score(given), norm.logcdf([2, -1]), rtol=1e-6)
    # Every `a` parts these two records, so the first is kept.
    np.testing.assert_allclose(rmia.score(given), np.log(expit([2, -1]) / 0.75), rtol=1e-6)
    references[2:] = Fixed(3, [0, 1]), Fixed(7, [0, 1])
    ratio = norm.logpdf([2, -1], 5, 2) - norm.logpdf([2, -1], 0, 1)
    np.testing.assert_allclose(ATTACKS["lira_online"]().score(given), ratio, rtol=1e-5)
    ratio = np.log(expit([2, -1]) / expit([-1, 1, 3, 7]).mean())
    np.testing.assert_allclose(ATTACKS["rmia_online"]().score(given), ratio, rtol=1e-5)


def test_the_ceiling_does_not_depend_on_how_sure_the_target_is():
    attack = ATTACKS["calibrated_logits"]()
    target = records(attack, 400, 1)[0]()
    surer = replace(target, logits=5 * target.logits)
    np.testing.assert_allclose(attack.score(surer), attack.score(target), atol=1e-3)


def test_forests_on_threads_leave_the_callers_warnings_alone(monkeypatch, recwarn):
    monkeypatch.setattr("pscmia.attacks._classifiers._TREES", 3)
    features, labels = np.random.default_rng(0).normal(size=(1200, 3)), np.arange(1200) // 6
    filters, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        fitted = PerClass("random_forest", seed=0).fit(features, labels, np.arange(1200) % 2 == 0)
        fitted.probability(features, labels)
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == filters
    assert not recwarn.list


@pytest.mark.parametrize("classes", [2, 4])
def test_our_extra_trees_differ_from_scikit_learns_as_little_as_another_seed_does(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 17)) * 10.0 ** rng.integers(-3, 4, 17)
    x[:, 3], x[:, 4] = 7, x[:, 4] > 0
    signal = x[:, -classes:] / x[:, -classes:].std(axis=0)
    truth = 3 * (signal + rng.normal(size=signal.shape)).argmax(axis=1)
    # Rows that are equal, in any class, end in leaves that are not pure.
    x[300:330] = x[600:630] = x[:30]
    known, truth, asked = x[:600], truth[:600], x[600:]
    ours = extra_trees(known, truth, asked, 1000, seed=0)
    theirs, again = (
        ExtraTreesClassifier(1000, random_state=seed).fit(known, truth).predict_proba(asked)
        for seed in (0, 1)
    )
    assert (ours - theirs).std() == pytest.approx((again - theirs).std(), rel=0.12)
    np.testing.assert_allclose(ours[:30], theirs[:30])
    np.testing.assert_array_equal(extra_trees(known, truth, asked[5:9], 1000, seed=0), ours[5:9])


def test_a_random_forest_that_is_grown_in_parts_votes_as_a_whole_one(monkeypatch):
    monkeypatch.setattr("pscmia.attacks._classifiers._TREES", 40)
    features, labels = np.random.default_rng(0).normal(size=(300, 5)), np.zeros(300, int)
    fitted = PerClass("random_forest", seed=0).fit(
        features[:200], labels[:200], features[:200, 0] > 0
    )
    whole = fitted.probability(features, labels)
    monkeypatch.setattr("pscmia.attacks._classifiers._MOST_LEAVES", 1300)
    np.testing.assert_array_equal(fitted.probability(features, labels), whole)


def test_the_loss_tells_confident_answers_apart():
    given = OutputEvidence(
        **evidence.known(np.zeros(2, int)), logits=np.float32([[20, 0], [25, 0]])
    )
    low, high = ATTACKS["loss"]().score(given)
    assert low < high < 0


def test_the_boundary_distance_follows_dhattack():
    (path,) = path_to_fixed_point(np.int8([[127, -127, 0]]))
    assert path[[0, 15, 29]].tolist() == [[127, -127, 0], [127, 0, 64], [127, 119, 123]]
    right = np.zeros(30, int)
    rows = np.array([right, np.arange(30) == 4, np.arange(30) < 2, right + 1])
    np.testing.assert_allclose(
        boundary_distance(rows, np.zeros(4)), [30, 4, np.exp(-2), np.exp(-30)]
    )


def test_the_divergence_is_the_papers_equation_2():
    rng = np.random.default_rng(0)
    member = np.arange(600) % 2 == 0
    traces = rng.normal(size=(600, 5))
    traces[member, 1] += 2
    traces[member, 2] *= 3
    traces[:, 3] = 9
    traces[member, 4] = 0
    divergence, mean = localise(Traces.from_array(traces), member)

    def kl(p, q):
        return quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -30, 30)[0]

    for sample in range(3):
        p1, p0 = (norm(*norm.fit(traces[member == side, sample])) for side in (1, 0))
        assert divergence[sample] == pytest.approx((kl(p1, p0) + kl(p0, p1)) / 2, rel=1e-4)
    assert divergence[3] == 0
    assert np.isfinite(divergence[4])
    np.testing.assert_allclose(mean, traces.mean(axis=0))


@pytest.mark.parametrize("steps", [200, 1234])
def test_the_networks_learning_rates_are_optaxs(steps):
    import jax
    import optax

    from pscmia.attacks._networks import _one_cycle

    expected = jax.vmap(optax.cosine_onecycle_schedule(steps, 0.01, 0.1))(np.arange(steps))
    np.testing.assert_allclose(_one_cycle(steps, 0.01), expected, atol=1e-8)
