"""A tree's root, ready for any one stage of its growth, and what that stage should find, in plain NumPy."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.tree.binning import bin_matrix
from stumpwise.tree.learner import TreeLearner, TreeShape
from stumpwise.tree.rows import CpuRows

CATEGORICAL = np.array([False, False, False, False, True])
LAYOUTS = ["dense", "mostly zero", "sparse"]
TASKS = ["two classes", "five classes", "three labels", "targets"]


def make_matrix(n_rows, layout="dense", seed=0):
    """Columns that are smooth, full of ties, partly missing, long-tailed and categorical."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5))
    X[:, 1] = np.round(2 * X[:, 1])
    X[random.random(n_rows) < 0.2, 2] = np.nan
    X[:, 3] = np.exp(4 * X[:, 3])
    X[:, 4] = random.integers(0, 7, n_rows)
    if layout != "dense":
        X[random.random(X.shape) < 0.8] = 0.0
    return X


def binned_as(X, layout, max_bins=None, n_workers=1):
    with ThreadPool(n_workers) as threads:
        return bin_matrix(csr_array(X) if layout == "sparse" else X, CATEGORICAL, max_bins, threads)


def own_bins(table, j):
    """A column's bins, without that of its missing values."""
    return table.bins[table.columns["first"][j] :][: table.columns["bins"][j]]


def codes_of(X, table):
    """(rows, columns): the first bin whose edge the value does not pass, or one past the last if it is missing."""
    return np.column_stack([np.searchsorted(own_bins(table, j)["edge"], X[:, j]) for j in range(X.shape[1])])


@dataclass
class Problem:
    X: np.ndarray
    layout: str
    weights: np.ndarray
    labels: np.ndarray | None = None
    targets: np.ndarray | None = None

    def channels(self):
        """(rows, channels): what each row adds to a histogram's cell."""
        w = self.weights
        if self.labels is None:
            return np.column_stack([w, w * self.targets, w * np.abs(self.targets), np.ones(len(w))])
        if self.labels.ndim == 2:
            return np.stack([w * ~self.labels, w * self.labels], axis=2).reshape(len(w), -1)
        return w[:, None] * np.eye(self.labels.max() + 1)[self.labels]


def make_problem(task, n_rows, layout="dense", seed=0):
    """The seed also picks the column that matters most."""
    X, random = make_matrix(n_rows, layout, seed), np.random.default_rng(seed + 1)
    signals = np.nan_to_num(np.tanh(X), nan=(-1) ** (seed // 5))
    signals[:, 4] = X[:, 4] % 3 - 1
    score = signals[:, seed % 5] + random.normal(scale=0.5, size=n_rows)
    weights = random.uniform(0.2, 1, (n_rows, 3) if task == "three labels" else n_rows)
    problem = Problem(X, layout, weights / weights.sum())
    if task == "targets":
        problem.targets = score
    elif task == "three labels":
        problem.labels = score[:, None] > np.quantile(score, [0.3, 0.5, 0.8])
    else:
        cuts = [0.5] if task == "two classes" else [0.2, 0.4, 0.6, 0.8]
        problem.labels = np.digitize(score, np.quantile(score, cuts)).astype(np.uint16)
    return problem


class Root:
    """A learner that has summed its rows and done nothing else, with its workers' structs laid open."""

    def __init__(self, problem, *, criterion=None, max_depth=3, max_bins=None, n_workers=1, sample=None, **shape):
        labels = problem.labels
        n_classes = 0 if labels is None else labels.shape[1] if labels.ndim == 2 else int(labels.max()) + 1
        shape = TreeShape(criterion or ("squared_error" if labels is None else "gini"), max_depth, **shape)
        self.problem, self.threads = problem, ThreadPool(n_workers)
        self.binned = binned_as(problem.X, problem.layout, max_bins, n_workers)
        self.learner = TreeLearner(self.binned, labels, n_classes, shape, self.threads, rows=self._make_rows)
        self.learner.set_weights(problem.weights.copy(), problem.targets, sample)
        self.table, self.spec = self.binned.table, self.tree.spec[0]
        self.cells = self.workers[0].search.cells

    def _make_rows(self, binned, labels, tree, queues, threads):
        rows = CpuRows(binned, labels, tree, queues, threads)
        self.tree, self.queues, self.workers = tree, queues, rows.workers
        return rows

    def run(self, stage, argument):
        for worker in self.workers:
            stage(worker, argument)

    def row_cells(self):
        """(rows, width): a row's channels, then a 1 where rows are counted."""
        channels = self.problem.channels()
        return np.column_stack([channels, np.ones(len(channels))])[:, : self.spec["width"]]

    def expected_histogram(self, rows=slice(None)):
        """(bins + 1, width). The last cell is always empty."""
        cells = np.zeros((len(self.table.bins) + 1, self.spec["width"]))
        places = codes_of(self.problem.X, self.table) + self.table.columns["first"][:-1]
        np.add.at(cells, places[rows], self.row_cells()[rows, None])
        return cells

    def histogram(self, slot):
        return self.cells[slot].reshape(-1, self.spec["width"])
