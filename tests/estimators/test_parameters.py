"""The constructors, the command line and the saved parameters all agree with the one table."""

import inspect

import pytest
import synthetic_tables

from stumpwise import AdaBoostClassifier, AdaBoostClassifierCV, AdaBoostRegressor, AdaBoostRegressorCV, algorithms
from stumpwise.algorithms.settings import Settings
from stumpwise.cli.fit import fit
from stumpwise.models.tasks import TASKS
from stumpwise.parameters import PARAMETERS, parameters_of


def defaults(kind):
    return {name: argument.default for name, argument in inspect.signature(kind).parameters.items()}


@pytest.mark.parametrize("kind", [AdaBoostClassifier, AdaBoostRegressor])
def test_a_constructor_has_its_tasks_parameters_and_defaults(kind):
    table = {name: parameter.default for name, parameter in parameters_of(kind._task.name).items()}
    assert defaults(kind) == table | {"estimator": None, "algorithm": algorithms.default(kind._task).name}


@pytest.mark.parametrize("kind", [AdaBoostClassifierCV, AdaBoostRegressorCV])
def test_a_search_takes_the_same_parameters_unset(kind):
    names = ["cv", "scoring", "time_limit", *parameters_of(kind._task.name, search=True)]
    assert defaults(kind) == dict.fromkeys(names) | {"verbose": 0}


def test_the_command_line_has_an_option_for_each():
    flags = {flag for option in fit.params for flag in option.opts}
    assert {f"--{name.replace('_', '-')}" for name in PARAMETERS.keys() - {"callbacks", "scoring"}} - flags == set()


@pytest.mark.parametrize(("kind", "classes"), [(AdaBoostClassifier, 2), (AdaBoostRegressor, "values")])
def test_a_model_keeps_every_parameter(kind, classes):
    estimator = kind(max_depth=2, subsample=0.8, random_state=3).fit(*synthetic_tables.rows(0, classes=classes))
    assert estimator.model_.parameters == estimator.get_params()
    assert Settings.of(estimator.model_) == estimator._stated_settings()


@pytest.mark.parametrize("name", algorithms.REGISTRY)
def test_an_algorithm_is_whole_and_is_described(name):
    kind = algorithms.named(name)
    assert kind.name == name
    assert not inspect.isabstract(kind)
    assert set(kind.tasks) <= set(TASKS.values())
    assert all(PARAMETERS[own].of_algorithm for own in kind.parameters)
    estimator = AdaBoostClassifier if kind.tasks[0].has_classes else AdaBoostRegressor
    assert f"- {name!r}: {kind.summary[:30]}" in estimator.__doc__
