import numpy as np
import pytest
from sklearn import metrics

from stumpwise.models.thresholds import METRICS, Costs, choose_threshold, outcomes


def held_out(seed, n_rows=40):
    """With ties, and with probabilities of exactly 0 and 1."""
    random = np.random.default_rng(seed)
    probabilities = np.append(random.beta(1, 2, n_rows).round(seed % 3 + 1), [0, 1])
    return random.random(n_rows + 2) < probabilities, probabilities, random.integers(1, 4, n_rows + 2) / 7


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", METRICS)
def test_no_threshold_has_a_better_metric_than_the_chosen_one(name, seed):
    positive, probabilities, weights = held_out(seed)
    metric = getattr(metrics, name if name == "matthews_corrcoef" else f"{name}_score")
    chosen = choose_threshold(positive, probabilities, weights, metric=name)
    thresholds = np.append(np.unique(probabilities).clip(1e-9, 1 - 1e-9), chosen)
    expected = [metric(positive, probabilities >= threshold, sample_weight=weights) for threshold in thresholds]
    np.testing.assert_allclose(METRICS[name](outcomes(positive, probabilities, thresholds, weights)), expected)
    assert expected[-1] == pytest.approx(max(expected))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("costs", [Costs(10, 1), Costs(1, 3), Costs(1e9, 1), Costs(1, 1e9)])
def test_no_threshold_costs_less_than_the_chosen_one(costs, seed):
    positive, probabilities, weights = held_out(seed)

    def cost(threshold):
        wrong = (probabilities >= threshold) != positive
        return np.average(wrong * np.where(positive, *costs), weights=weights)

    chosen = choose_threshold(positive, probabilities, weights, costs=costs)
    assert 0 < chosen < 1
    assert cost(chosen) == pytest.approx(min(map(cost, probabilities.clip(1e-9, 1 - 1e-9))))
    assert outcomes(positive, probabilities, np.array([chosen]), weights).cost(costs) == pytest.approx(cost(chosen))


def test_where_the_rows_leave_it_open_the_costs_settle_it():
    positive, probabilities = np.array([False, True]), np.array([0.01, 0.9])
    assert choose_threshold(positive, probabilities, costs=Costs(10, 1)) == 0.091
    assert choose_threshold(positive, probabilities, metric="f1") == 0.5


def test_neighbouring_doubles_are_told_apart():
    probabilities = np.array([0.3, np.nextafter(0.3, 1)])
    assert choose_threshold(np.array([False, True]), probabilities, metric="f1") == probabilities[1]


@pytest.mark.parametrize(
    ("positive", "options", "message"),
    [
        ([0, 1], {}, "by costs or by a metric"),
        ([0, 1], {"metric": "f1", "costs": Costs(1, 1)}, "by costs or by a metric"),
        ([0, 1], {"metric": "recall"}, "metric must be 'accuracy' or"),
        ([0, 1], {"costs": Costs(0, 1)}, "above 0"),
        ([0, 1], {"costs": Costs(1, np.nan)}, "above 0"),
        ([1, 1], {"metric": "f1"}, "lack one of the two classes"),
    ],
)
def test_refusals(positive, options, message):
    with pytest.raises(ValueError, match=message):
        choose_threshold(np.array(positive), np.array([0.2, 0.7]), **options)
