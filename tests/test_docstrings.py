"""Everything public has a numpydoc docstring whose examples run. A new public name is found by itself."""

import dataclasses
import doctest
import inspect
import typing

import pytest
from matplotlib import pyplot
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import stumpwise
import stumpwise.vision
from stumpwise.vision.cascade_training import CascadeSettings

# As in scikit-learn: where the quotes go, and whether what is returned is named.
LAYOUT = {"GL01", "GL02", "RT02"}
EXTENDED_SUMMARY, SEE_ALSO, EXAMPLES, UNLISTED_PARAMETERS = "ES01", "SA01", "EX01", "PR01"


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("stumpwise.")


def members(kind):
    """A class's public methods and properties, without those that it inherits from other packages."""
    for name, member in inspect.getmembers(kind):
        if not name.startswith("_") and not inspect.isclass(member) and is_ours(getattr(member, "fget", member)):
            yield name, member


def our_classes(annotation):
    if inspect.isclass(annotation) and is_ours(annotation):
        yield annotation
    for part in typing.get_args(annotation):
        yield from our_classes(part)


def fields(kind):
    return inspect.get_annotations(kind)


def path_of(kind):
    return f"{kind.__module__}.{kind.__name__}"


EXPORTED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (stumpwise, stumpwise.vision)
    for name in module.__all__
}


def with_members(named):
    found = dict(named)
    for path, thing in named.items():
        if inspect.isclass(thing):
            found |= {f"{path}.{name}": member for name, member in members(thing)}
    return found


def results():
    """The classes that public functions and methods return."""
    functions = filter(inspect.isfunction, with_members(EXPORTED).values())
    returned = [kind for function in functions for kind in our_classes(inspect.signature(function).return_annotation)]
    return {path_of(kind): kind for kind in returned if kind not in EXPORTED.values()}


def parts_of(kinds):
    """The classes that these hold, however deep."""
    found = {}
    for kind in kinds:
        held = [part for annotation in fields(kind).values() for part in our_classes(annotation)]
        found |= {path_of(part): part for part in held} | parts_of(held)
    return found


RESULTS = results()
PARTS = {path: kind for path, kind in parts_of(RESULTS.values()).items() if path not in RESULTS}
PUBLIC = with_members(EXPORTED | RESULTS | PARTS)
# Estimators share most of their methods, and one run of each example is enough.
WITH_EXAMPLES = {
    inspect.getdoc(thing): path for path, thing in PUBLIC.items() if ">>>" in (inspect.getdoc(thing) or "")
}


def excused(path):
    """Only a class needs more than a summary and a See Also, and a method or part may leave examples to its class."""
    if path not in EXPORTED | RESULTS:
        return LAYOUT | {EXTENDED_SUMMARY, SEE_ALSO, EXAMPLES}
    if not inspect.isclass(PUBLIC[path]):
        return LAYOUT | {EXTENDED_SUMMARY, SEE_ALSO}
    return LAYOUT


def test_the_search_reaches_methods_results_and_their_parts():
    assert {
        "stumpwise.load",
        "stumpwise.AdaBoostClassifierCV.plot_roc",
        "stumpwise.AdaBoostRegressor.estimators_",
        "stumpwise.vision.Cascade.margins",
        "stumpwise.inspection.trace.Traces",
        "stumpwise.inspection.why.Reason",
    } <= PUBLIC.keys()


@pytest.mark.parametrize("path", PUBLIC)
def test_a_docstring_is_valid(path):
    faults = {code: message for code, message in validate(path)["errors"] if code not in excused(path)}
    if path in RESULTS | PARTS:  # users read these and never make them, so they list attributes instead
        faults.pop(UNLISTED_PARAMETERS, None)
        listed = NumpyDocString(inspect.getdoc(PUBLIC[path]))["Attributes"]
        assert [entry.name for entry in listed if entry.type and entry.desc] == list(fields(PUBLIC[path]))
    assert faults == {}


@pytest.mark.parametrize("path", [path for path, thing in PUBLIC.items() if callable(thing)])
def test_a_docstring_gives_the_true_defaults(path):
    thing = PUBLIC[path]
    for entry in NumpyDocString(inspect.getdoc(thing) or "")["Parameters"]:
        for name in entry.name.split(", "):
            default = inspect.signature(thing).parameters[name.lstrip("*")].default
            if default is not inspect.Parameter.empty and not callable(default):
                assert entry.type.replace('"', "'").endswith(f"default={default!r}"), name


def test_train_cascade_lists_its_settings():
    for field in dataclasses.fields(CascadeSettings):
        assert f"``{field.name}={field.default}``" in stumpwise.vision.train_cascade.__doc__


@pytest.mark.parametrize(("text", "path"), WITH_EXAMPLES.items(), ids=WITH_EXAMPLES.values())
def test_a_docstrings_examples_run(text, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("Agg")
    examples = doctest.DocTestParser().get_doctest(text, {}, path, None, None)
    outcome = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(examples)
    pyplot.close("all")
    assert outcome.attempted > 0
    assert outcome.failed == 0
