"""Slow, obvious boosting, written from the papers. It shares no code with the package.

Each algorithm returns the scores that it gives the training rows.
"""

from itertools import combinations

import numpy as np
from scipy.special import softmax, xlogy

EPSILON = np.finfo(float).eps


# Impurities of rows of sums. Classes have a weight each; labels a pair each; targets w, wy and wyy.
def gini(s):
    return s.sum(-1) - (s**2).sum(-1) / s.sum(-1)


def entropy(s):
    return -xlogy(s, s / s.sum(-1, keepdims=True)).sum(-1)


def error(s):
    return s.sum(-1) - s.max(-1)


def label_gini(s):
    return (s[..., 0::2] * s[..., 1::2] / (s[..., 0::2] + s[..., 1::2])).sum(-1)


def normaliser(s):
    return np.sqrt(s[..., 0::2] * s[..., 1::2]).sum(-1)


def squared(s):
    return s[..., 2] - s[..., 1] ** 2 / s[..., 0]


def left_sides(x, categorical):
    """Every way to split one column, as a matrix of masks."""
    missing, values = np.isnan(x), np.unique(x[~np.isnan(x)])
    if categorical:
        sets = (chosen for size in range(1, len(values) + 1) for chosen in combinations(values, size))
        return np.array([np.isin(x, chosen) for chosen in sets], bool).reshape(-1, len(x))
    below = x <= values[:, None]
    return np.concatenate([below, below | missing])


def best_split(X, stats, impurity, min_leaf, categorical):
    whole, gain, best = impurity(stats.sum(0)), -np.inf, None
    for j in range(X.shape[1]):
        masks = left_sides(X[:, j], j in categorical)
        masks = masks[(masks.sum(1) >= min_leaf) & ((~masks).sum(1) >= min_leaf)]
        gains = whole - impurity(masks @ stats) - impurity(~masks @ stats)
        if len(gains) and gains.max() > gain + 1e-11 * abs(whole):
            gain, best = gains.max(), masks[(gains >= gains.max() - 1e-11 * abs(whole)).argmax()]
    return gain, best


def tree(X, stats, impurity, max_depth=None, max_leaf_nodes=None, min_samples_leaf=1, categorical=()):
    """The rows of each leaf, grown best first."""

    def node(rows, depth):
        pure = impurity(stats[rows].sum(0)) <= 1e-13 * np.abs(stats[rows]).sum()
        if pure or depth == (max_depth or (np.inf if max_leaf_nodes else 1)):
            return -np.inf, None, rows, depth
        return *best_split(X[rows], stats[rows], impurity, min_samples_leaf, categorical), rows, depth

    leaves = [node(np.arange(len(X)), 0)]
    while len(leaves) != max_leaf_nodes and max(leaf[0] for leaf in leaves) > -np.inf:
        _, left, rows, depth = leaves.pop(int(np.argmax([leaf[0] for leaf in leaves])))
        leaves += [node(rows[left], depth + 1), node(rows[~left], depth + 1)]
    return [leaf[2] for leaf in leaves]


def leaf_sums(X, stats, impurity, **shape):
    """For each row, the sums of its leaf."""
    sums = np.empty_like(stats)
    for rows in tree(X, stats, impurity, **shape):
        sums[rows] = stats[rows].sum(0)
    return sums


def leaf_means(X, w, y, **shape):
    sums = leaf_sums(X, np.column_stack([w, w * y, w * y * y]), squared, **shape)
    return sums[:, 1] / sums[:, 0]


def weigh(start, logs, max_weight=None):
    logs = logs if max_weight is None else np.minimum(logs, np.log(max_weight))
    return softmax(np.log(start) + logs)


def samme(X, y, start, rounds, rate=1.0, impurity=gini, max_weight=None, **shape):
    """Zhu et al. 2009; for two classes, Freund and Schapire. Also returns each round's weight."""
    k = y.max() + 1
    truth, votes, alphas = np.eye(k)[y], np.zeros((len(y), k)), []
    for _ in range(rounds):
        w = weigh(start, votes.mean(1) - (votes * truth).sum(1), max_weight)
        labels = leaf_sums(X, truth * w[:, None], impurity, **shape).argmax(1)
        wrong = w[labels != y].sum()
        alphas.append(rate * (np.log((1 - wrong) / wrong) + np.log(k - 1)))
        votes += alphas[-1] * np.eye(k)[labels]
    return (votes[:, 1:] - votes[:, :1]) / 2 if k == 2 else votes, np.array(alphas)


def samme_r(X, y, start, rounds, rate=1.0, **shape):
    """Zhu et al. 2006, with scikit-learn 1.5's floors."""
    k = y.max() + 1
    truth, scores, w = np.eye(k)[y], np.zeros((len(y), k)), start / start.sum()
    for _ in range(rounds):
        w = np.maximum(w / w.sum(), EPSILON)
        sums = leaf_sums(X, truth * w[:, None], gini, **shape)
        logs = np.log(np.maximum(sums / sums.sum(1, keepdims=True), EPSILON))
        scores += (k - 1) * (logs - logs.mean(1, keepdims=True))
        w = w * np.exp(-rate * (k - 1) / k * (np.where(truth, 1, -1 / (k - 1)) * logs).sum(1))
    return scores[:, 1:] if k == 2 else scores


def signs(y):
    """A column of -1 and +1 for each label. Two classes are one label."""
    return 2.0 * (y if y.ndim == 2 else y[:, None] if y.max() == 1 else np.eye(y.max() + 1)[y]) - 1


def by_label(kind, X, y, start, rounds, rate=1.0, max_weight=None, **shape):
    """AdaBoost.MH (Schapire and Singer 1999) with discrete, real or gentle (Friedman et al. 2000) votes."""
    Y = signs(y)
    scores = np.zeros(Y.shape)
    for _ in range(rounds):
        w = weigh(start[:, None], -Y * scores, max_weight)
        stats = np.stack([w * (Y < 0), w * (Y > 0)], axis=2).reshape(len(Y), -1)
        sums = leaf_sums(X, stats, normaliser if kind == "real" else label_gini, **shape)
        minus, plus = sums[:, 0::2], sums[:, 1::2]
        if kind == "real":
            smoothing = 1 / (start.sum() * Y.shape[1])
            scores += rate / 2 * np.log((plus + smoothing) / (minus + smoothing))
        elif kind == "gentle":
            scores += rate * (plus - minus) / (plus + minus)
        else:
            h = np.where(plus > minus, 1.0, -1.0)
            wrong = w[h != Y].sum()
            scores += rate / 2 * np.log((1 - wrong) / wrong) * h
    return scores


def logit(X, y, start, rounds, rate=1.0, **shape):
    """Friedman, Hastie and Tibshirani 2000, algorithms 3 and 6. The weight is p(1 - p) unless z was cut."""
    truth = signs(y) > 0
    scores, k, joint = np.zeros(truth.shape), truth.shape[1], y.ndim == 1 and y.max() > 1
    for _ in range(rounds):
        p = softmax(scores, axis=1) if joint else 1 / (1 + np.exp(-2 * scores))
        z = np.clip(np.where(truth, 1 / p, -1 / (1 - p)), -4, 4)
        w = np.maximum((truth - p) / z, 2 * EPSILON) * start[:, None]
        f = np.column_stack([leaf_means(X, w[:, c], z[:, c], **shape) for c in range(k)])
        scores += rate * ((k - 1) / k * (f - f.mean(1, keepdims=True)) if joint else f / 2)
    return scores


def l2_boost(X, targets, start, rounds, rate=1.0, **shape):
    """Buehlmann and Yu 2003, for each column of targets."""
    scores = np.tile(np.average(targets, axis=0, weights=start), (len(X), 1))
    for _ in range(rounds):
        scores += rate * np.column_stack([leaf_means(X, start, left, **shape) for left in (targets - scores).T])
    return scores


def tweedie(X, y, start, rounds, rate, power, **shape):
    """Fisher scoring under a log link, with the rate on each leaf's factor."""
    predictions = np.full(len(y), np.average(y, weights=start))
    for _ in range(rounds):
        ratios = leaf_means(X, start * predictions ** (2 - power), y / predictions, **shape)
        predictions *= np.maximum(1 + rate * (ratios - 1), np.exp(-1))
    return predictions


def r2(X, y, start, rounds, rate=1.0, loss="linear", **shape):
    """Drucker 1997, weighing rows instead of drawing them."""
    w, predictions, alphas = start / start.sum(), [], []
    for _ in range(rounds):
        predicted = leaf_means(X, w, y, **shape)
        share = np.abs(predicted - y) / np.abs(predicted - y).max()
        losses = {"linear": share, "square": share**2, "exponential": 1 - np.exp(-share)}[loss]
        if w @ losses >= 0.5:
            break
        beta = w @ losses / (1 - w @ losses)
        predictions.append(predicted)
        alphas.append(rate * np.log(1 / beta))
        w = w * beta ** (rate * (1 - losses))
        w /= w.sum()
    medians = []
    for row in np.transpose(predictions):
        order = np.argsort(row)
        medians.append(row[order][np.cumsum(np.take(alphas, order)) >= sum(alphas) / 2][0])
    return np.array(medians)


def errors(model, X, y, start):
    """The weighted error of each of a model's trees, with weights worked out afresh from the trees before it."""
    logs, found = np.zeros(len(y)), []
    for member in model.model_.learners:
        votes = np.zeros((len(y), len(model.model_.link.base)))
        member.votes(X).add_to(votes)
        votes = np.hstack([-votes, votes]) if votes.shape[1] == 1 else votes
        found.append(weigh(start, logs)[votes.argmax(1) != y].sum())
        logs += votes.mean(1) - votes[np.arange(len(y)), y]
    return np.array(found)


def lower_quantile(values, weights, level):
    return np.quantile(values, level, weights=weights, method="inverted_cdf")


def robust(kind, X, y, start, rounds, rate=1.0, level=0.5, **shape):
    """Friedman 2001, algorithms 3 and 4: trees on the gradient, and leaves by a line search."""
    scores = np.full(len(y), lower_quantile(y, start, level))
    for _ in range(rounds):
        left = y - scores
        delta = lower_quantile(np.abs(left), start, 0.9)
        gradient = np.clip(left, -delta, delta) if kind == "huber" else np.where(left, level - (left < 0), 0)
        for rows in tree(X, np.column_stack([start, start * gradient, start * gradient**2]), squared, **shape):
            step = lower_quantile(left[rows], start[rows], level)
            if kind == "huber":
                step += np.average(np.clip(left[rows] - step, -delta, delta), weights=start[rows])
            elif start[rows].sum() * min(level, 1 - level) < 4.99:
                step = np.sign(step) * min(abs(step), 2 * np.average(np.abs(left), weights=start))
            scores[rows] += rate * step
    return scores
