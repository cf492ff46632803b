import re
from itertools import chain
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import stumpwise
from stumpwise.cli import fit_local
from stumpwise.cli import options as parameters
from stumpwise.cli.fit import fit
from stumpwise.training.search import Searcher


def test_help_lists_each_option_once_and_a_newcomers_first(cli):
    sections = re.findall(r"^(\w.*):\n((?:  .*\n)+)", cli("fit --help").stdout, re.MULTILINE)
    listed = {heading: re.findall(r"^  ([\w-]+)", lines, re.MULTILINE) for heading, lines in sections}
    assert next(iter(listed.items())) == ("Start here", ["--target", "--model", "--report", "--ignore", "--test"])
    assert listed["Other options"] == ["--show-rows", "--json", "--config", "--verbose", "-h"]
    assert len(set(flags := list(chain(*listed.values())))) == len(flags) == len(fit.params)  # -h in the place of DATA


def test_it_says_what_it_read_learned_and_scored(cli):
    text = cli("fit iris.csv --no-search --report result.txt").stdout
    assert text.startswith("Read iris.csv: 150 rows and 4 features (comma-separated")
    assert "species: classification into setosa (50), versicolor (50), virginica (50)" in text
    assert "if petal_length < 2.45 then setosa, else versicolor" in text
    held_out = re.search(r"On 3[01] rows held out \(20%, seed 0\): (2[6-9]|3[01]) right, \d wrong", text)[0]
    assert "refitted on all rows" in text
    report = Path("result.txt").read_text()
    assert report.count(" then ") + report.count("  always ") == 50
    assert held_out in report
    assert "Trained 50 rounds of SAMME in" in report


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("species", {"n_estimators": 20}),
        ("species", {"algorithm": "gentle", "multi_class": "ovo", "max_depth": 2, "learning_rate": 0.5}),
        ("species", {"subsample": 0.5, "max_features": "sqrt", "min_samples_leaf": 0.1, "resample": True}),
        ("species", {"early_stopping": True, "n_iter_no_change": 3, "class_weight": "balanced", "max_bins": 8}),
        ("petal_width", {"loss": "square", "resample": False, "max_leaf_nodes": 5}),
        ("petal_width", {"algorithm": "squared", "min_samples_leaf": 1}),
    ],
    ids=str,
)
def test_the_saved_model_is_the_estimators(cli, target, settings):
    cli(f"fit iris.csv --target {target} --no-search --seed 3 --model m.json {parameters.as_options(settings)}")
    X = pd.read_csv("iris.csv")
    y, loaded = X.pop(target), stumpwise.load("m.json")
    kind = stumpwise.AdaBoostClassifier if target == "species" else stumpwise.AdaBoostRegressor
    expected = kind(random_state=3, **settings).fit(X, y)
    assert loaded.get_params() == expected.get_params()
    answer = "predict_proba" if target == "species" else "predict"
    np.testing.assert_array_equal(getattr(loaded, answer)(X), getattr(expected, answer)(X))


def test_the_score_is_of_rows_that_training_never_saw(result_of):
    random = np.random.default_rng(0)
    pd.DataFrame({"x": random.random(500), "y": random.integers(2, size=500)}).to_csv("noise.csv", index=False)
    result = result_of("fit noise.csv --no-search --max-depth 40")
    assert (result["rows"], result["training"]["rows"], result["training"]["accuracy"]) == (100, 500, 1)
    assert result["accuracy"] < 0.65


@pytest.mark.parametrize(
    ("options", "tested", "trained"),
    [
        ("--rows :100 --test-size 0.5", 50, 100),
        ("--test-size 0", None, 150),
        ("--rows 41:89", None, 49),
        ("--rows :100", 20, 100),
        ("--classes versicolor,virginica --test iris.csv", 100, 100),
        ("--rows 21: --classes setosa,versicolor --test iris.csv", 100, 80),
    ],
)
def test_which_rows_are_used(result_of, options, tested, trained):
    result = result_of(f"fit iris.csv --no-search {options}")
    assert (result.get("rows"), result["training"]["rows"]) == (tested, trained)
    assert (result["accuracy"] is None) == (tested is None)


@pytest.mark.parametrize(("target", "measure"), [("species", "accuracy"), ("petal_width", "r2")])
def test_the_search_sees_no_test_row_and_its_choice_is_saved(result_of, monkeypatch, target, measure):
    seen = []

    def watched(search, problem, progress):
        seen.append(len(problem.data.y))
        return Searcher(search, problem, progress)

    monkeypatch.setattr("stumpwise.training.fit.Searcher", watched)
    result = result_of(f"fit iris.csv --target {target} --max-depth 2 --model m.json")
    assert (seen, result["rows"], result["training"]["rows"]) == ([120], 30, 150)
    assert result[measure] > 0.85
    assert (result["chosen"] | {"max_depth": 2}).items() <= stumpwise.load("m.json").get_params().items()


@pytest.mark.parametrize(
    ("options", "searched"),
    [
        ("--time-limit 0.01", True),
        ("--n-estimators 5", True),
        ("--n-estimators 5 --algorithm real --search", True),
        ("--no-search", False),
        ("--algorithm real", False),
        ("--criterion error", False),
        ("--target-error 0", False),
        ("--multi-class ovr", False),
        ("--checkpoint part.json", False),
    ],
)
def test_when_there_is_a_search(cli, options, searched):
    assert ("Chose by search: --" in cli(f"fit iris.csv {options}").stdout) == searched


@pytest.mark.parametrize("options", ["", "--seed 4 --n-estimators 15 --class-weight 'a b=3'", "--target x"])
def test_the_printed_options_give_the_searched_model(cli, contents_of, options):
    random = np.random.default_rng(0)
    zips, x = random.integers(60, size=300), random.normal(size=300)
    y = np.where(x + zips % 2 + random.normal(size=300) > 0.5, "a b", "c")
    pd.DataFrame({"zip": [f"Z{k}" for k in zips], "x": x, "y": y}).to_csv("zips.csv", index=False)
    printed = re.search("Chose by search: (.*)", cli(f"fit zips.csv {options} --model searched.json").stdout)[1]
    target = options if "--target" in options else ""
    assert "search:" not in cli(f"fit zips.csv {target} {printed} --model plain.json").stdout
    assert contents_of("plain.json") == contents_of("searched.json")
    assert [stumpwise.load(name).model_.method for name in ("plain.json", "searched.json")] == ["boosting", "search"]
    assert ("--n-estimators 15 " in printed) >= ("--n-estimators" in options)


def test_weights_and_class_weights(cli):
    X = pd.read_csv("iris.csv")
    y, weights = X.pop("species").map({"setosa": 5, "versicolor": -1, "virginica": 10}), np.arange(150) % 4
    X.assign(w=weights, y=y).to_csv("weighed.csv", index=False)
    cli("fit weighed.csv --weight w --ignore 1-2 --class-weight 10=3,-1=0.5 --no-search --model m.json")
    expected = stumpwise.AdaBoostClassifier(class_weight={10: 3, -1: 0.5}).fit(X.iloc[:, 2:], y, weights)
    np.testing.assert_array_equal(stumpwise.load("m.json").estimator_weights_, expected.estimator_weights_)
    assert stumpwise.load("m.json").classes_.tolist() == [-1, 5, 10]


def test_many_labels(cli, result_of):
    X = pd.read_csv("iris.csv").drop(columns="species")
    X.assign(is_long=X.petal_length > 4, is_wide=(X.sepal_width > 3).astype(int)).to_csv("tags.csv", index=False)
    result = result_of("fit tags.csv --target is_* --algorithm gentle --model m.json")
    assert (result["task"], result["hamming_loss"]) == ("multilabel", 0)
    assert cli("predict m.json iris.csv").stdout.startswith("is_long,is_wide\n0,1\n0,0\n")


def test_free_text_gives_rules_about_words(cli):
    lines = [f"please {'claim your prize' if k % 2 else 'call your mother'} on day {k},{k % 2}\n" for k in range(30)]
    assert (
        'message has "call"' in cli("fit - --no-search --model m.json", input="message,spam\n" + "".join(lines)).stdout
    )
    assert cli("predict m.json -", input="message\nCall me now\nclaim it\n").stdout.split() == ["prediction", "0", "1"]


def test_continuing_equals_one_run(cli, result_of):
    cli("fit iris.csv --no-search --n-estimators 10 --learning-rate 0.5 --model ten.json")
    cli("fit iris.csv --no-search --n-estimators 60 --learning-rate 0.5 --model whole.json")
    pd.read_csv("iris.csv").iloc[:, ::-1].assign(extra="x").to_csv("turned.csv", index=False)
    assert result_of("fit turned.csv --continue ten.json --model more.json")["rounds"] == 60
    more, whole = (stumpwise.load(name).estimator_weights_ for name in ("more.json", "whole.json"))
    np.testing.assert_allclose(more, whole, rtol=1e-9)


def test_continuing_a_model_from_python(result_of):
    from sklearn.tree import DecisionTreeClassifier

    X = pd.read_csv("iris.csv")
    y = X.pop("species")
    stumpwise.AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=3).fit(X.values, y).save("old.json")
    result = result_of("fit iris.csv --continue old.json --n-estimators 8 --model new.json")
    assert (result["rounds"], result["parameters"]["max_depth"]) == (8, 2)
    assert stumpwise.load("new.json").score(X.values, y) == result["training"]["accuracy"] > 0.95


def test_a_config_file_gives_defaults(result_of):
    Path("run.toml").write_text(
        'data = "iris.csv"\ntarget = 5\nignore = ["sepal_length"]\nn_estimators = 7\nmax-depth = 3\nno-search = true\n'
        "test_size = 0.4\nclass_weight = {setosa = 2}\nresample = false\n"
    )
    result = result_of("fit --config run.toml --max-depth 1")
    assert (result["rounds"], result["rows"], result["data"]["features"]) == (7, 60, 3)
    expected = {"max_depth": 1, "class_weight": [["setosa", 2]], "resample": False}
    assert expected.items() <= result["parameters"].items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("absent.csv", "absent.csv: No such file"),
        ("iris.csv --target specis", "did you mean 'species'"),
        ("iris.csv --classes setosa,rose", "no row of 'species' is 'rose'"),
        ("iris.csv --rows :50", "every row of the target 'species' is 'setosa'"),
        ("iris.csv --rows 151:", "after the last of the file's 150 rows"),
        ("iris.csv --target 4,5", "column 'petal_width': '0.2' (and 142 more) is not 0 or 1"),
        ("iris.csv --task regression", "'setosa' (and 149 more) is not a number"),
        ("iris.csv --weight species --target 1", "a weight must be one"),
        ("iris.csv --max-depth 0", "--max-depth must be a whole number from 1"),
        ("iris.csv --algorithm logit --max-weight 3", "--max-weight cannot be used with --algorithm logit"),
        ("iris.csv --class-weight rose=2", "there is no class 'rose'"),
        ("iris.csv --test iris.csv --test-size 0.3", "--test cannot be used with --test-size"),
        ("iris.csv --test absent.csv", "absent.csv: No such file"),
        ("iris.csv --test-size 0.001", "holds out none"),
        ("iris.csv --algorithm real --time-limit 3", "there is none with --algorithm"),
        ("iris.csv link.csv", "DATA is 2 files"),
        ("iris.csv --report ./iris.csv", "it is also an input"),
        ("iris.csv --report link.csv", "it is also an input"),
        ("iris.csv --report kept.json", "it is also another output"),
        ("iris.csv --report absent/result.txt", "its folder does not exist"),
        ("iris.csv --continue kept.json", "it is also an input"),
        ("iris.csv --continue old.json --n-estimators 5", "the model already has 5"),
        ("iris.csv --continue old.json --algorithm real", "--continue cannot be used with --algorithm real"),
        ("iris.csv --continue old.json --ignore 1", "--ignore cannot be used with --continue"),
        ("iris.csv --checkpoint old.json", "is not a checkpoint"),
        ("iris.csv --config run.toml", "there is no option 'max_dept'; did you mean 'max-depth'"),
        ("iris.csv --config iris.csv", "is not valid TOML"),
    ],
)
def test_bad_input_gets_one_line_and_harms_nothing(cli, error_of, options, message):
    cli("fit iris.csv --no-search --n-estimators 5 --test-size 0 --model old.json")
    Path("kept.json").write_text("precious")
    Path("run.toml").write_text("max_dept = 2")
    Path("link.csv").symlink_to("iris.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in error_of(f"fit {options} --model kept.json")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "options", ["--rows 9:3", "--test-size 1", "--n-estimators many", "--class-weight a", "--what"]
)
def test_a_wrong_command_line_exits_with_2(cli, options):
    assert options.split()[0] in cli(f"fit iris.csv {options}", code=2).stderr


@pytest.mark.parametrize(("fault", "code", "saved"), [(KeyboardInterrupt, 130, False), (OSError("disk full"), 1, True)])
def test_a_fault_in_the_report(cli, monkeypatch, fault, code, saved):
    monkeypatch.setattr("stumpwise.cli.fit.write_text", Mock(side_effect=fault))
    cli("fit iris.csv --no-search --report result.txt --model m.json", code=code)
    assert Path("m.json").exists() == saved


def test_progress_goes_to_standard_error(cli):
    result = cli("fit iris.csv --no-search --verbose")
    assert "Training: 1 of 50" in result.stderr
    assert "1 of 50" not in result.stdout
    assert cli("fit iris.csv --no-search --quiet --json").stderr == ""


@pytest.mark.parametrize(
    ("options", "last_round", "n_fits"),
    [("", 7, 2), ("", 27, 2), ("--cv 2", 27, 3), ("--algorithm logit --additive-share 0.4 --calibration 2", 27, 2)],
    ids=["in the held-out fit", "in the refit", "in a fold", "in a blend"],
)
def test_a_checkpoint_resumes_to_the_same_result(cli, result_of, error_of, monkeypatch, options, last_round, n_fits):
    command, rounds, train = (
        f"fit iris.csv --no-search --n-estimators 20 --subsample 0.8 {options}",
        [],
        fit_local.fit_model,
    )

    def count(done, total):
        rounds.append(done)
        if len(rounds) == last_round:
            raise KeyboardInterrupt

    expected = result_of(f"{command} --model whole.json")
    monkeypatch.setattr("stumpwise.cli.fit_local.LEAST_INTERVAL", 0)
    monkeypatch.setattr("stumpwise.cli.fit_local.SAVING_SHARE", 1e9)
    monkeypatch.setattr(fit_local, "fit_model", lambda *given, **named: train(*given, **named | {"progress": count}))
    command += " --model m.json --checkpoint part.json"
    cli(command, code=130)
    assert (stumpwise.load("part.json").model_.n_rounds, Path("m.json").exists()) == (6, False)
    assert "other data or settings" in error_of(f"{command} --seed 1")
    assert "other data or settings" in error_of(f"{command} --rows 2:")
    assert result_of(command)["log_loss"] == pytest.approx(expected["log_loss"])
    assert (len(rounds), Path("part.json").exists()) == (
        20 * n_fits + 1,
        False,
    )  # only the interrupted round was repeated
    resumed, whole = (stumpwise.load(name) for name in ("m.json", "whole.json"))
    np.testing.assert_allclose(resumed.estimator_weights_, whole.estimator_weights_, rtol=1e-9)
    X = pd.read_csv("iris.csv").drop(columns="species")
    np.testing.assert_allclose(resumed.predict_proba(X), whole.predict_proba(X), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "n_rows", "n_features", "least"),
    [
        ("textbook/iris.data", "", 150, 4, 0.9),
        ("textbook/wine.data", "--target 1", 178, 13, 0.9),
        ("textbook/testSet.txt", "", 100, 2, 0.85),
        ("textbook/horseColicTraining2.txt", "", 299, 21, 0.6),
        ("textbook/horseColicTest2.txt", "", 67, 21, 0.5),
        ("wild/adult.test", "", 499, 14, 0.75),
        ("wild/bank-additional-head1000.csv", "", 999, 20, 0.87),
        ("wild/breast-cancer-wisconsin.data", "", 699, 9, 0.9),
        ("wild/heart_scale", "", 270, 13, 0.75),
        ("wild/horse-colic.data", "--target 23", 299, 27, 0.6),
        ("wild/housing.data", "", 506, 13, 0.7),
        ("wild/labor.arff", "", 57, 16, 0.7),
        ("wild/titanic_train.csv", "--target Survived", 891, 8, 0.72),
        ("wild/watermelon3_gbk.csv", "--test-size 0.3", 17, 8, 0.4),
        ("wild/watermelon3_utf8_bom.csv", "--test-size 0.3", 17, 8, 0.4),
        ("wild/winequality-red.csv", "", 1599, 11, 0.45),
        ("tables/sms_spam.csv.gz", "", 5574, 1, 0.93),
    ],
)
def test_real_files(cli, result_of, data_file, name, options, n_rows, n_features, least):
    result = result_of(f"fit '{data_file(name)}' {options} --no-search --model m.json")
    assert (result["data"]["rows"], result["data"]["features"]) == (n_rows, n_features)
    assert result["r2" if "housing" in name else "accuracy"] >= least
    assert result["training"].items() <= result_of(f"evaluate m.json '{data_file(name)}'").items()
