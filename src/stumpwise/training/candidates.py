"""The candidates of a search: which settings are worth trying on a table, and for how many rounds.

Most settings are not searched at all, but follow from the table's shape: the trees' leaves, the least rows in a leaf,
the rows and columns drawn, and a ridge. That gives one main candidate, with LogitBoost or the loss that the
target's distribution suggests, at a rate of 0.3. A second one with larger trees doubled the time for no gain. Others
join it only where the shape leaves a real doubt:

    a wide table of 200 rows or more                 half of the columns drawn, in place of a few
    no additive model to blend with                  stumps, and trees of depth 3
    a dense table of 13 to 40 classes, 2,500 rows    one very random tree for all the classes
    many labels, or an algorithm that the user set   deep trees
    a scorer that a median or a quantile suits       the regression losses that estimate those

A parameter that the user set is never changed, and a candidate that cannot go with it is left out. Nothing here looks
at the clock. `search.py` tells the stages of the search, and what it was designed on.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stumpwise import algorithms
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.calibration import class_rarities, rare_class_strengths
from stumpwise.boosting.problem import Problem, many_categories
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import is_sparse
from stumpwise.data.sampling import uniforms
from stumpwise.models.tasks import REGRESSION
from stumpwise.runtime.types import Array

Candidate = dict[str, Any]  # values by the names of the estimator's parameters
ConstantScorer = Callable[[Array, float], float]  # of one prediction for all these targets; higher is better

_TREE_SIZE = ("max_depth", "max_leaf_nodes")
# Whoever sets one of these has trees in mind, and the terms of an additive model would not obey it.
_ABOUT_TREES = (
    *_TREE_SIZE, "algorithm", "n_estimators", "min_samples_leaf", "min_weight_fraction_leaf", "criterion", "max_bins",
    "sampling",
)  # fmt: skip

_QUICK_RATE = 0.3
# The final trees get so many rounds times a power of the quick trees'. Where those stopped early the table is noisy,
# and more rounds at a lower rate gain next to nothing.
_FINAL_ROUNDS, _FINAL_POWER = 13, 0.6
# On the sum of the rates, a factor for all the rows and a lower rate, both of which put off overfitting. It is worth
# 0.8% over all tables.
_EXTRA_ROUNDS = 1.3
_ROW_POWER = 0.15  # a further factor is this power of how many times more rows there are than were searched
# Final trees with this many times the leaves, in half the rounds, had the same loss on 17 tables in 0.6 of the time.
# With many classes they lost up to 13%, and with free sets of categories up to 4%.
_EXTRA_LEAVES = 1.5
_FEW_ROWS = 2000  # below which those lost up to 2%, so the extra leaves give way to as many as twice the rounds

# Each of these times the root of a table's rows is how many of them are drawn for a round, and how many are searched.
_DRAWN_ROWS, _SEARCHED_ROWS = 100, 200
_MOST_DRAWN, _MOST_SEARCHED = 0.3, 0.4  # a greater share would not pay for drawing it, or for fitting the terms twice
_SEARCHED_OF_CLASS = 2000  # rows of the rarest class, at the least
# With five classes or more, most rows tell a class's tree nothing. Drawing this share had the same loss as racing 0.6
# against all the rows, on three tables, in 0.6 of the time.
_DRAWN_FOR_CLASS, _CLASSES_TO_DRAW = 0.4, 5

_FEWEST_LEAVES, _MOST_LEAVES = 8, 255
# This ridge gains 1.3% on doctor_contacts and 0.1% to 0.2% on two tables of rare classes, and costs 0.7% on flights.
_ROWS_PER_RIDGE, _MOST_RIDGE = 4000, 10
_FREE_SET_LEAF_ROWS = 60  # on made-up slopes and seasons, the usual leaves were up to a quarter worse under free sets
# Rows, for up to four classes. Drawing fewer columns on small tables gains 4% to 13% on sonar, oil_spill, soybean,
# pendigits and colon, but loses 21% and 32% on the small losses of golub_leukemia and srbct.
_SMALL_TABLE, _LARGE_TABLE = 1000, 10_000
# Of the columns. The larger draw changes none of the real tables, but gains 3% on spambase with 1,500 columns of noise.
_FEW_DRAWN = 1 / 8
_ROWS_TO_FIND_NOISE = 200  # fewer cannot tell which columns are noise: trying costs 7% to 10% on colon and srbct
_ROWS_TO_COMPARE = 2500  # with fewer, a race between like candidates is won by luck
# One tree for all these classes predicts faster, but with more it is slow to grow. It gains 9% on letter and 17% on 20
# classes from `make_classification`, and loses 5% on 20 Gaussian clusters.
_CLASSES_FOR_ONE_TREE = range(13, 41)

# A round's work is the table's cells times its scores. Trees get no more rounds than so much work pays for, within
# these bounds.
_QUICK_WORK, _QUICK_ROUNDS = 4e9, (150, 500)
# Beyond either of these, an additive model takes too much time or memory.
_MOST_ADDITIVE_WORK = 5e8
_MOST_ADDITIVE_SCORES = 2e7  # rows times scores, which each bag keeps


class CandidatePlanner:
    """Plans the candidates for one table. `fixed` names what the user set, and `losses` is from `losses_to_try`."""

    def __init__(
        self, settings: Settings, problem: Problem, fixed: Collection[str], losses: Sequence[Candidate], searched: int
    ) -> None:
        """The candidates are raced on `searched` of the problem's rows, and the final trees grow on them all."""
        self._settings, self._losses, self._fixed = settings, losses, set(fixed)
        if not self._fixed.isdisjoint(_TREE_SIZE):  # choosing the other limit would change the size that was asked for
            self._fixed.update(_TREE_SIZE)
        X, y, _ = problem.data
        self._n_rows, self._n_columns = X.shape
        self._searched, self.row_factor = searched, self._n_rows / searched
        self._smallness = float(np.clip(_FEW_ROWS / telling_rows(problem), 1, 16)) ** 0.25
        self._sparse, self._many_labels, self._n_classes = is_sparse(X), y.ndim == 2, len(problem.classes)
        self._ridge = _ridge(settings, problem)
        self._many_categories = many_categories(problem.schema)
        self._n_scores = self._n_classes if self._n_classes > 2 or self._many_labels else 1
        self._work = (X.nnz if self._sparse else X.size) * self._n_scores + 1

    @property
    def most_rounds(self) -> int:
        """The limit on a candidate's rounds."""
        return int(np.clip(_QUICK_WORK / self._work, *_QUICK_ROUNDS))

    @property
    def knows_loss(self) -> bool:
        """Whether the candidates that could be blended all have the same loss."""
        return len(self._losses) == 1

    @property
    def wants_additive_model(self) -> bool:
        """Whether one is to be tried, alone and averaged with the trees.

        It has no loss for many labels, nor for a median or a quantile.
        """
        if self._many_labels or self._n_classes == 1:
            return False
        if "additive_share" in self._fixed:
            return self._settings.additive_share > 0
        affordable = self._work <= _MOST_ADDITIVE_WORK and self._n_rows * self._n_scores <= _MOST_ADDITIVE_SCORES
        has_loss = any(_compatible(self._settings, loss | {"additive_share": 0.5}) for loss in self._losses)
        return affordable and has_loss and self._fixed.isdisjoint(_ABOUT_TREES)

    def candidates(self, with_additive_model: bool) -> list[Candidate]:
        """The likeliest to win comes first, so that it sets a score by which the rest can be dropped early."""
        shapes: list[Candidate] = [{"max_leaf_nodes": self._max_leaf_nodes(self._searched)}]
        # Where nearly all columns are noise, a small draw seldom holds a useful one.
        if self._max_features() < _FEW_DRAWN * self._n_columns and self._n_rows >= _ROWS_TO_FIND_NOISE:
            shapes.append(shapes[0] | {"max_features": self._n_columns // 2})
        if not with_additive_model:  # then nothing else stands for simple models
            shapes += [{"max_depth": 3}, {"max_depth": 1, "learning_rate": 0.5}]
        outlines = [loss | shape for shape in shapes for loss in self._losses]
        if self._many_labels:  # one tree for all the labels, which must be deeper
            outlines.insert(1, {"algorithm": "gentle", "max_depth": 10})
        elif "algorithm" in self._fixed:
            outlines.insert(1, {"max_depth": 12})
        elif self._n_scores >= _CLASSES_TO_DRAW and self._n_rows >= _ROWS_TO_COMPARE and not self._sparse:
            outlines[0] = outlines[0] | self._drawn_rows(self._searched, _DRAWN_FOR_CLASS)
            if self._n_scores in _CLASSES_FOR_ONE_TREE:
                outlines.insert(1, self._one_random_tree())
        found: list[Candidate] = []
        for outline in outlines:
            candidate = self._complete(outline)
            if candidate and candidate not in found:  # outlines may differ only in what the user set
                found.append(candidate)
        return found or [{}]  # the user has set everything

    def with_free_sets(self, candidate: Candidate) -> Candidate:
        """The candidate with many categories split into any two sets.

        Nothing else holds such sets back from overfitting, so the trees have fewer, fuller leaves and a greater ridge.
        """
        leaf_rows = max(1, min(_FREE_SET_LEAF_ROWS, self._n_rows // 30))
        changed: Candidate = {"category_splits": "sets", "min_samples_leaf": leaf_rows}
        if leaves := candidate.get("max_leaf_nodes"):
            changed["max_leaf_nodes"] = max(_FEWEST_LEAVES, leaves // 2)
        if "l2_regularization" in replace(self._settings, **candidate).algorithm_class.parameters:
            row_hessian = 0.2 if self._n_classes else 1.0  # about that under log loss, and exactly under squared error
            changed["l2_regularization"] = max(self._ridge, _FREE_SET_LEAF_ROWS * row_hessian)
        return candidate | self._without_fixed(changed)

    def with_lower_rate(self, winner: Candidate, rounds: int, affordable: float = math.inf) -> tuple[Candidate, int]:
        """The winner for all the rows at a lower rate, which is a little better, and the rounds that it then needs.

        How closely trees fit goes by the sum of their rates, times their leaves. So that product is kept, but for a
        factor for the extra rows. The work grows by at most `affordable` times. A rate that the user set is kept, and
        so is that of a discrete algorithm.
        """
        final = dict(winner)
        if self.row_factor > 1:
            final |= self._without_fixed(self._drawn_rows(self._n_rows, winner.get("subsample", 1)))
        if "learning_rate" not in winner or replace(self._settings, **winner).algorithm_class.discrete:
            return final, round(rounds * self.row_factor**_ROW_POWER)
        growth, leaves = 1.0, winner.get("max_leaf_nodes", 0)
        if 0 < leaves <= self._max_leaf_nodes(self._searched) and affordable > _EXTRA_LEAVES:
            may_grow = self._n_scores == 1 and winner.get("category_splits") != "sets"
            extra = max(1, _EXTRA_LEAVES / self._smallness) if may_grow else 1
            final["max_leaf_nodes"] = min(_MOST_LEAVES, round(leaves * extra * self.row_factor**0.5))
            growth = final["max_leaf_nodes"] / leaves
        wanted = min(self._smallness * _FINAL_ROUNDS * rounds**_FINAL_POWER, self.most_rounds)
        wanted = max(rounds, min(wanted, rounds * affordable / growth))
        total = winner["learning_rate"] * rounds * _EXTRA_ROUNDS * self.row_factor**_ROW_POWER / growth
        rate = float(f"{min(total / wanted, winner['learning_rate']):.2g}")  # two digits, since people will type it
        return final | {"learning_rate": rate}, round(wanted)

    def _complete(self, outline: Candidate) -> Candidate | None:
        """The outline with what all candidates share, less what the user set. None if it cannot go with that."""
        shared: Candidate = {
            "learning_rate": _QUICK_RATE,
            "max_features": self._max_features(),
            "min_samples_leaf": self._min_samples_leaf(),
            "max_bins": 255 if self._n_rows > 5 * self._n_columns else 32,
        }
        shared |= self._drawn_rows(self._searched)
        if self._many_categories:
            shared["category_splits"] = "means"
        candidate = self._without_fixed(shared | outline)
        if not _compatible(self._settings, candidate):
            return None
        kind = replace(self._settings, **candidate).algorithm_class
        if kind.discrete:  # their votes are already shrunk
            candidate["learning_rate"] = 1.0
        if "l2_regularization" in kind.parameters and self._ridge:
            candidate["l2_regularization"] = self._ridge
        return self._without_fixed(candidate)

    def _without_fixed(self, candidate: Candidate) -> Candidate:
        return {name: value for name, value in candidate.items() if name not in self._fixed}

    def _drawn_rows(self, n_rows: int, most: float = 1) -> Candidate:
        """A `subsample` of at most that, if so many rows repay one. Sparse or resampled ones never do."""
        share, settings = _DRAWN_ROWS / math.sqrt(n_rows), self._settings
        share = min(most, share if share <= _MOST_DRAWN else 1)
        if share == 1 or self._sparse or settings.sampling or settings.resample is True:
            return {}
        return {"subsample": float(f"{share:.2g}")}

    def _max_features(self) -> int:
        """Drawing columns is the strongest guard against overfitting a few labels, and makes wide tables affordable."""
        # Two more than half gain 0.2% over 20 tables, most where the columns are few.
        root, drawn = math.sqrt(self._n_columns), min(0.75 * self._n_columns, self._n_columns / 2 + 2)
        if not self._sparse:
            drawn = min(drawn, 6 * root)
            if self._n_classes:  # a small table draws only the root, and many classes make a table smaller
                rows = self._n_rows / max(1, self._n_classes / 4)
                drawn = float(np.interp(rows, (_SMALL_TABLE, _LARGE_TABLE), (min(root, drawn), drawn)))
        return max(min(2, self._n_columns), round(drawn))

    def _max_leaf_nodes(self, n_rows: int) -> int:
        """Growing the best split first gives a lower loss for each node than growing to a depth does."""
        leaves = n_rows / max(100, 10 * self._n_scores) if self._n_scores > 1 else math.sqrt(n_rows) / 2
        return int(np.clip(leaves, _FEWEST_LEAVES, _MOST_LEAVES))

    def _min_samples_leaf(self) -> int:
        rows = min(self._n_rows // 30, 20, round(math.sqrt(self._n_rows) / 5))
        return max(1, rows // 2 if self._n_scores == 1 else rows)

    def _one_random_tree(self) -> Candidate:
        """Where classes hardly overlap, variance is all that is left to lower, and more randomness lowers it."""
        drawn = max(2, round(math.sqrt(self._n_columns) / 2))
        return {
            "algorithm": "gentle",
            "max_leaf_nodes": min(200, self._n_rows // 15),
            "max_features": min(drawn, self._n_columns),
            "min_samples_leaf": 3,
        }


def telling_rows(problem: Problem) -> int:
    """The rows; or if one class has most of them, twice the others, which are what limits a fit."""
    y = problem.data.y
    if y.ndim == 2 or not len(problem.classes):
        return len(y)
    return int(np.clip(2 * (len(y) - np.bincount(y).max()), 1, len(y)))


def rows_to_search(problem: Problem, seed: int) -> Problem:
    """A random part of a tall table, which tells enough about the whole; or else all of it."""
    y = problem.data.y
    share = _SEARCHED_ROWS / math.sqrt(len(y))
    if len(problem.classes):
        share = max(share, _SEARCHED_OF_CLASS / max(1, (y.sum(axis=0) if y.ndim == 2 else np.bincount(y)).min()))
    return problem if share > _MOST_SEARCHED else problem.take(np.flatnonzero(uniforms(seed, 0, len(y)) < share))


def leaf_count(candidate: Candidate) -> int:
    """The most leaves that its trees can have; or 1 if the user set their size, which then all candidates share."""
    return candidate.get("max_leaf_nodes") or 2 ** candidate.get("max_depth", 0)


def _compatible(settings: Settings, candidate: Candidate) -> bool:
    try:
        replace(settings, **candidate)  # making settings checks them
    except ValueError:
        return False
    return True


def _ridge(settings: Settings, problem: Problem) -> float:
    """The `l2_regularization`, which grows with the rows of a large table of one score, and with a class's rarity.

    Leaves learn a rare class by heart unless a ridge outweighs the little that its rows add to their Hessians.
    """
    y, n_classes, ridge = problem.data.y, len(problem.classes), 0
    if len(y) >= 2 * _ROWS_PER_RIDGE and n_classes <= 2 and y.ndim == 1:
        ridge = len(y) // _ROWS_PER_RIDGE
    if settings.task.refined(y).one_class_each:
        rarity = class_rarities(problem.data, n_classes)
        ridge = max(ridge, int((rare_class_strengths(rarity) * rarity).max()))
    return float(min(ridge, _MOST_RIDGE))


# Which losses to try.

_N_PROBES = 200  # made-up targets that a scorer is tried on, so a quantile's level is found to 0.005
# The standard deviation over the mean, and the skewness, from which a log link is taken. On 14 real tables beyond them
# it took up to 27% off the deviance, for the same squared error within 2%. Four below them went both ways by 4%.
_LOG_LINK_SPREAD, _LOG_LINK_SKEW = 2 / 3, 0.5


def losses_to_try(
    settings: Settings, data: Dataset, fixed: Collection[str], scorer: ConstantScorer | None
) -> Sequence[Candidate]:
    """The best algorithms that go with the user's settings, each with any parameter of its loss."""
    if "algorithm" in fixed:
        return [{}]
    best: list[Candidate] = [{"algorithm": "logit"}]
    if "power" in fixed:
        best = [{"algorithm": "tweedie"}]
    elif not settings.task.has_classes:
        best = _losses_for_scorer(scorer, losses_for_mean(data))
    for losses in (best, [{"algorithm": "gentle"}]):
        if allowed := [loss for loss in losses if _compatible(settings, loss)]:
            return allowed
    return [{"algorithm": settings.algorithm}]


def losses_for_mean(data: Dataset) -> list[Candidate]:
    """The losses for the mean of these targets, the likeliest first. Only a scorer can compare them.

    Squared error suits a target that is far from 0 beside its spread, or not skewed. Otherwise effects tend to multiply
    and errors to grow with the prediction, which calls for a log link. Under weights the targets may be rates, whose
    products with those are counts.
    """
    y, weights = data.y, data.weights
    if y.min() < 0 or not y.max():
        return [{"algorithm": "squared"}]
    amounts = next((own for own in (y, y * weights) if np.allclose(own, own.round(), 1e-9, 1e-6)), None)
    if y.min() > 0:
        log_link = "gamma" if amounts is None else "poisson"
    else:  # whole amounts of money are no counts
        log_link = "poisson" if amounts is not None and (amounts.round() == 1).any() else "tweedie"
    relative = y / y.max() / np.average(y / y.max(), weights=weights) - 1
    variance, third_moment = (np.average(relative**power, weights=weights) for power in (2, 3))
    skewed = variance > _LOG_LINK_SPREAD**2 and third_moment > _LOG_LINK_SKEW * variance**1.5
    return [{"algorithm": name} for name in ((log_link, "squared") if skewed else ("squared", log_link))]


def _losses_for_scorer(scorer: ConstantScorer | None, of_mean: list[Candidate]) -> list[Candidate]:
    """The regression losses that suit a scorer, the likeliest first.

    The scorer need not be one that we know, since we ask it which constant predicts some skewed targets best, and then
    their mirror image. Squared error prefers the mean both times, and a pinball loss the same quantile both times. For
    the median, or a scorer that is neither of these, the losses of both the median and the mean are tried.
    """
    if scorer is None:
        return of_mean[:1]
    skewed = -np.log1p(-(np.arange(_N_PROBES) + 0.5) / _N_PROBES)  # evenly spaced quantiles of an exponential
    level = _best_quantile_level(scorer, 1 + skewed)
    mirrored_level = _best_quantile_level(scorer, 1 + skewed.max() - skewed[::-1])
    if level is None and mirrored_level is None:
        return of_mean
    if level != mirrored_level or level == 0.5:
        return [*_losses_estimating("median"), *of_mean]
    return [loss | {"quantile": level} for loss in _losses_estimating("quantile")]


def _best_quantile_level(scorer: ConstantScorer, y: Array) -> float | None:
    """The level of the quantile of sorted `y` that scores best. None if the mean does, or if the scorer fails."""
    constants = np.concatenate([[y.mean()], (y[1:] + y[:-1]) / 2])  # after the mean, the k-th has k targets below it
    try:
        scores = [scorer(y, constant) for constant in constants]
    except (ValueError, AttributeError):  # a scorer of the user's own may want more of a model
        return None
    best = int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))
    return best / _N_PROBES if best else None


def _losses_estimating(statistic: str) -> list[Candidate]:
    return [{"algorithm": kind.name} for kind in algorithms.for_task(REGRESSION) if kind.estimates == statistic]
