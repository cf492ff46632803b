"""The GPU back end. Numba chooses its simulator as it is imported, so checks on a device get a process of their own."""

import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import synthetic_tables
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from sklearn.naive_bayes import GaussianNB

from stumpwise import AdaBoostClassifier, AdaBoostRegressor, load
from stumpwise.cli import main

HERE = Path(__file__).parent
STAND_IN = os.pathsep.join([str(HERE / "stand_in"), *sys.path])
needs_extra = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs the cuda extra")


def python(*arguments, **environment):
    return subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)


def passes(name, **environment):
    result = python("-m", "pytest", "-q", "--all", "-p", "no:cacheprovider", str(HERE / name), **environment)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", ["on_device.py", "round_costs.py"])
@pytest.mark.slow
def test_on_the_simulator(name):
    passes(name, NUMBA_ENABLE_CUDASIM="1", PYTHONPATH=STAND_IN)


@needs_extra
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")
def test_on_hardware():
    passes("on_device.py")


@needs_extra
def test_every_kernel_compiles():
    """In CI, .ci/compile-kernels runs it where it cannot be skipped."""
    passes("compile_kernels.py")


def test_no_gpu_is_an_error():
    code = "import stumpwise; stumpwise.AdaBoostClassifier(device='cuda').fit([[0], [1]], [0, 1])"
    result = python("-c", code, NUMBA_DISABLE_CUDA="1", PYTHONPATH=STAND_IN)
    assert "ParameterError: device='cuda' needs an NVIDIA GPU" in result.stderr


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[cuda\]"'):
        AdaBoostClassifier(device="cuda").fit(*synthetic_tables.rows(0))


def test_a_model_from_a_gpu_is_used_without_touching_cuda(tmp_path):
    X, y, _ = synthetic_tables.rows(0)
    model = AdaBoostClassifier(max_bins=255).fit(X, y)
    model._set_model(replace(model.model_, parameters=model.model_.parameters | {"device": "cuda"})).save(
        tmp_path / "m"
    )
    assert_array_equal(load(tmp_path / "m").predict(X), model.predict(X))
    code = "import sys, stumpwise; stumpwise.load(sys.argv[1]).predict([[0.0] * 6]); print(*sys.modules)"
    modules = set(python("-c", code, str(tmp_path / "m")).stdout.split())
    assert "stumpwise.tree.predictor" in modules
    assert not modules & {"cupy", "stumpwise.backends.cuda"}


@pytest.mark.parametrize(
    "name, value",
    [
        ("algorithm", "SAMME.R"),
        ("max_weight", 2),
        ("target_error", 0),
        ("warm_start", True),
        ("subsample", 0.5),
        ("sampling", "balanced"),
        ("resample", True),
        ("multi_class", "ovo"),
        ("estimator", GaussianNB()),
    ],
)
def test_what_only_the_cpu_does_is_refused(name, value):
    with pytest.raises(ValueError, match=f"^{name}.* cannot be used with device='cuda'"):
        AdaBoostClassifier(device="cuda", **{name: value}).fit(*synthetic_tables.rows(0))


@pytest.mark.parametrize("algorithm", ["huber", "absolute", "quantile"])
def test_the_robust_losses_are_refused(algorithm):
    with pytest.raises(ValueError, match=f"^algorithm='{algorithm}' cannot be used with device='cuda'"):
        AdaBoostRegressor(device="cuda", algorithm=algorithm).fit(*synthetic_tables.rows(0, classes="values"))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_cudf_is_refused_by_name(device):
    X, y, _ = synthetic_tables.rows(0)
    frame = type("DataFrame", (), {"__module__": "cudf.core.dataframe"})()
    for given in ({"X": frame}, {"y": frame}, {"sample_weight": frame}, {"X_val": frame, "y_val": y}):
        with pytest.raises(ValueError, match=r"cuDF frames and series are not supported. Give \.to_cupy"):
            AdaBoostClassifier(device=device).fit(**{"X": X, "y": y} | given)


@pytest.mark.parametrize("words", [["--search"], ["--continue", "m.json"], ["--checkpoint", "m.json"]])
def test_the_command_line_refuses_before_it_reads(words):
    result = CliRunner().invoke(main, ["fit", "absent.csv", "--target", "y", "--device", "cuda", *words])
    assert result.exit_code == 1
    assert "--device cuda cannot be used with" in result.output
