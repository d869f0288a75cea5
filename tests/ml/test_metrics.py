import awkward as ak
import numpy as np
import pytest
import scipy.spatial
import scipy.stats
from sklearn.metrics import roc_auc_score, roc_curve

from diffadvocate import InputError
from diffadvocate.ml import auc, jensen_shannon, rejection
from diffadvocate.ml.classifiers.metrics import cut_at_efficiency


def tied_sample(seed, count=400):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    return np.round(rng.normal(labels), seed % 3), labels, 1e5 * rng.exponential(size=count)


@pytest.mark.parametrize("seed", range(6))
def test_auc_and_rejection_match_scikit_learn(seed):
    scores, labels, weights = tied_sample(seed)
    assert auc(scores, labels, weights) == pytest.approx(
        roc_auc_score(labels, scores, sample_weight=weights)
    )
    background, signal, _ = roc_curve(labels, scores, sample_weight=weights)
    assert rejection(scores, labels, weights, efficiency=0.6) == pytest.approx(
        1 / np.interp(0.6, signal, background)
    )


def test_auc_with_negative_weights_is_the_sum_over_pairs():
    scores, labels, weights = tied_sample(1)
    weights -= 3e4
    signal, background = labels == 1, labels == 0
    wins = (1 + np.sign(scores[signal, None] - scores[background])) / 2
    expected = weights[signal] @ wins @ weights[background]
    expected /= weights[signal].sum() * weights[background].sum()
    assert auc(scores, labels, weights) == pytest.approx(expected)


@pytest.mark.parametrize("metric", [auc, rejection, cut_at_efficiency, jensen_shannon])
def test_events_that_cancel_change_nothing(metric):
    scores, labels, weights = tied_sample(2)
    extra = np.random.default_rng(0).uniform(-1, 2, 50)
    padded = metric(
        np.concatenate([scores, extra, extra]),
        np.concatenate([labels, extra > 0, extra > 0]),
        np.concatenate([weights, np.full(50, 1e6), np.full(50, -1e6)]),
    )
    assert padded == pytest.approx(metric(scores, labels, weights))


def test_unit_gaussians_give_the_closed_forms():
    quantiles = scipy.stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    scores, labels = np.concatenate([quantiles, quantiles + 2]), np.repeat([False, True], 20_000)
    assert auc(ak.Array(scores), labels) == pytest.approx(scipy.stats.norm.cdf(2**0.5), abs=1e-4)
    assert rejection(scores, labels) == pytest.approx(1 / scipy.stats.norm.sf(2), rel=2e-3)
    assert cut_at_efficiency(scores, labels) == pytest.approx(2, abs=1e-3)


def test_constant_and_perfect_scores():
    assert auc([7, 7, 7], [0, 1, 1]) == 0.5
    assert rejection([7, 7, 7], [0, 1, 1], efficiency=0.2) == pytest.approx(5)
    assert rejection([0, 1, 2], [0, 1, 1], efficiency=1) == np.inf


def test_the_tightest_cut_is_taken_where_negative_weights_give_several():
    assert cut_at_efficiency([4, 3, 2, 1, 0], [1, 1, 1, 1, 0], [2, -2, 1, 2, 1]) == 4


def test_jensen_shannon_matches_scipy():
    values, passed, weights = tied_sample(2)
    edges = np.linspace(-2, 3, 11)
    shapes = [np.histogram(values, edges, weights=weights * (passed == c))[0] for c in (0, 1)]
    expected = scipy.spatial.distance.jensenshannon(*shapes, base=2) ** 2
    assert jensen_shannon(values, passed, weights, bins=edges) == pytest.approx(expected)
    assert jensen_shannon([1, 2, 1, 2], [1, 1, 0, 0], [1, 2, 30, 60]) == pytest.approx(0)


def test_a_negative_bin_counts_as_empty():
    assert jensen_shannon([1, 2, 2], [True, True, False], [3, -1, 1]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: auc([0, np.nan], [0, 1]), "NaN"),
        (lambda: auc([], []), "labels must be"),
        (lambda: auc([0, 1, 2], [0, 1]), "each of 2 events"),
        (lambda: auc([0, 1, 2], [0, 1, 2]), "third class"),
        (lambda: auc([0, 1], [0, 1], [1, -1]), "sum to"),
        (lambda: rejection([0, 1], [0, 1], efficiency=50), "efficiency"),
        (lambda: rejection([0, 2, 1], [0, 0, 1], [2, -1, 1]), "less than 0"),
        (lambda: jensen_shannon([1, 2], [0.2, 0.9]), "True or False"),
        (lambda: jensen_shannon([1, 2], [True, True]), "that fail"),
        (lambda: jensen_shannon([1, 2], [True, False], bins=[3, 2, 1]), "rising"),
        (lambda: jensen_shannon([1, 2], [True, False], bins=(0, 3)), "two or more"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
