"""The manual's code and the examples run, and its links lead somewhere."""

import pkgutil
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
NEED_A_GPU = {"gpu.md"}
NEED_TABLES = {
    "scorecards.md": ["give_me_some_credit"],
    "forecasts.md": ["bike_hours", "car_claims", "give_me_some_credit"],
}

EXAMPLES = {
    "iris_and_wine": r"petal .* then",
    "rare_events": r"recall [89]\d%.*sampling",
    "noisy_labels": r"cleaned: 9\d",
    "many_labels": r"^2[0-4]\.\d% of the labels",
    "correcting_a_model": r"(?s)Before: 0%.*After: 100%.*100%",
}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8")) and page.name not in NEED_A_GPU],
    ids=lambda page: page.name,
)
def test_a_pages_code_runs(page, tmp_path, monkeypatch, data_file):
    for name in NEED_TABLES.get(page.name, ()):
        shutil.copy(data_file(f"tables/{name}.csv.gz"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    names = {"__name__": "page"}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize(
    ("labels", "pos_label", "scoring"),
    [
        (["good", "bad"], "bad", make_scorer(f1_score, pos_label="bad")),
        (["no", "yes"], "yes", make_scorer(f1_score, pos_label="yes")),
        ([2, 1], 1, "f1"),
    ],
)
def test_the_threshold_recipe_gives_the_tuned_labels(labels, pos_label, scoring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = {}
    exec("\n".join(BLOCK.findall((ROOT / "docs" / "recipes.md").read_text("utf-8").split("## Stop by")[0])), page)
    X, y = make_classification(1000, weights=[0.8], class_sep=0.5, random_state=0)
    tuned = TunedThresholdClassifierCV(page["AdaBoostClassifier"](), scoring=scoring).fit(X, np.take(labels, y))
    wanted = tuned.predict(X)
    assert (tuned.estimator_.predict(X) != wanted).any()
    assert (page["with_best_threshold"](tuned, pos_label).predict(X) == wanted).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_code_that_a_page_names_exists(page):
    text, package = (ROOT / page).read_text("utf-8"), ROOT / "src" / "stumpwise"
    files = re.findall(r"`(\w+/[\w/]+\.py)`", text)
    assert files and all((package / file).exists() or (ROOT / file).exists() for file in files)
    folders = "|".join(path.stem for path in package.iterdir())
    for name in re.findall(rf"(?<![\w/.])(?:{folders})\.(?!py\b|md\b)[\w.]*\w", text):
        pkgutil.resolve_name(f"stumpwise.{name}")


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_shows_what_it_says(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(EXAMPLES[name], capsys.readouterr().out)
