"""One conformance suite for every attack, and the paper's localisation."""

import sys
import warnings
from dataclasses import fields
from functools import partial

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from pscmia.attacks import ATTACKS, Candidates, Evidence, Means, PerClass, localise
from pscmia.attacks._label_only import boundary_distance, path_to_fixed_point
from pscmia.data import full_scale
from pscmia.traces import Traces


def records(kind, count, seed, rows=slice(None)):
    """Members are surer of their class, and draw more power in one class and less in the other."""
    rng = np.random.default_rng(seed)
    labels, member = np.arange(count) % 2, rng.random(count) < 0.5
    logits = rng.normal(size=(count, 2)) + 6 * np.eye(2)[labels] * member[:, None]
    power = rng.normal(size=(count, 80))
    power[:, 10:30] += ((2 * labels - 1) * (member - 0.5))[:, None]
    candidates = partial(Candidates, labels[rows], np.full(count, "model")[rows])
    if kind.sees is Evidence.POWER:
        return candidates(traces=Traces.from_array(power[rows])), member[rows]
    if kind.sees is Evidence.SCORES:
        return candidates(logits=logits[rows]), member[rows]
    inputs = full_scale(rng.normal(size=(count, 30)))
    directions = inputs - inputs.mean(axis=1, keepdims=True)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    def query(_, queries):
        """Right near a member, and wrong near any other record."""
        nearest = (queries @ directions.T).argmax(axis=1)
        return np.where(member, labels, 1 - labels)[nearest]

    return candidates(inputs=inputs[rows], query=query), member[rows]


def guesser(inputs, labels, seed):
    direction = np.random.default_rng(seed).normal(size=30)
    return lambda queries: (queries @ direction > 0).astype(int)


MEANS = Means(references=16, train_reference=guesser)


@pytest.fixture(scope="module", params=ATTACKS.values(), ids=ATTACKS)
def fitted(request):
    return request.param(MEANS).fit(*records(request.param, 400, seed=0))


def test_candidates_have_no_membership():
    assert not any("member" in field.name for field in fields(Candidates))


def test_members_score_higher_and_above_the_threshold(fitted):
    target, member = records(type(fitted), 400, seed=1)
    scores = fitted.score(target)
    assert roc_auc_score(member, scores) > 0.9
    assert ((scores > fitted.threshold) == member).mean() > 0.8


def test_a_score_does_not_depend_on_the_other_candidates(fitted):
    everyone, few = (
        records(type(fitted), 400, 1, rows)[0] for rows in (slice(None), slice(0, 9, 2))
    )
    np.testing.assert_allclose(fitted.score(few), fitted.score(everyone)[:9:2], atol=1e-9)


def test_the_seed_fixes_the_scores(fitted):
    again = type(fitted)(MEANS).fit(*records(type(fitted), 400, seed=0))
    target, _ = records(type(fitted), 50, seed=1)
    np.testing.assert_array_equal(again.score(target), fitted.score(target))


def test_forests_on_threads_leave_the_callers_warnings_alone(monkeypatch, recwarn):
    monkeypatch.setattr("pscmia.attacks._per_class._TREES", 3)
    features, labels = np.random.default_rng(0).normal(size=(1200, 3)), np.arange(1200) // 6
    filters, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        fitted = PerClass("extra_trees", seed=0).fit(features, labels, np.arange(1200) % 2 == 0)
        fitted.probability(features, labels)
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == filters
    assert not recwarn.list


@pytest.mark.parametrize("classifier", ["extra_trees", "random_forest"])
def test_a_forest_that_is_grown_in_parts_votes_as_a_whole_one(classifier, monkeypatch):
    monkeypatch.setattr("pscmia.attacks._per_class._TREES", 40)
    features, labels = np.random.default_rng(0).normal(size=(300, 5)), np.zeros(300, int)
    fitted = PerClass(classifier, seed=0).fit(features[:200], labels[:200], features[:200, 0] > 0)
    whole = fitted.probability(features, labels)
    monkeypatch.setattr("pscmia.attacks._per_class._MOST_LEAVES", 1300)
    np.testing.assert_array_equal(fitted.probability(features, labels), whole)


def test_the_loss_tells_confident_answers_apart():
    candidates = Candidates(np.zeros(2, int), np.zeros(2), logits=np.float32([[20, 0], [25, 0]]))
    low, high = ATTACKS["loss"](MEANS).score(candidates)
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
