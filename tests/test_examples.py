"""The examples on real data reach their figures, and say where the data is to be had if it is absent."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(name, folder):
        monkeypatch.setenv("STUMPWISE_DATA", str(folder))
        monkeypatch.delitem(sys.modules, "real_data", raising=False)
        runpy.run_path(str(EXAMPLES / f"{name}.py"))
        return capsys.readouterr().out

    return run


def figure(pattern, text):
    return float(re.search(pattern + r"([-+\d.]+)", text)[1])


@pytest.mark.parametrize("name", ["spam_text", "gene_selection", "ranking", "faces"])
def test_without_its_data_an_example_points_to_it(run, name, tmp_path, capsys):
    with pytest.raises(SystemExit) as ending:
        run(name, tmp_path)
    assert not ending.value.code and "docs/data.md" in capsys.readouterr().out


@pytest.mark.slow
def test_text(run, data_file):
    out = run("spam_text", data_file("tables/sms_spam.csv.gz").parents[1])
    assert figure("five splits: ", out) >= 98.6 and 'has "<11 digits>"' in out


@pytest.mark.slow
def test_genes(run, data_file):
    out = run("gene_selection", data_file("tables/golub_leukemia.csv.gz").parents[1])
    assert figure("50 steadiest genes: test AUC ", out) >= 0.98
    assert figure("X95735_at +", out) > 20 * figure("by chance, ", out)


@pytest.mark.slow
def test_recommendation(run, data_file):
    out = run("ranking", data_file("tables/movielens.csv.gz").parents[1])
    assert figure("stumpwise: ", out) > figure("mean: ", out) + 0.015


@pytest.mark.slow
def test_detection_goes_on_from_a_saved_cascade(run, data_file):
    """OpenCV's stands in for ours, which takes minutes to train."""
    data = pytest.importorskip("cv2.data")
    if not (stock := Path(data.haarcascades, "haarcascade_frontalface_alt2.xml")).exists():
        pytest.skip("needs OpenCV's cascades")
    shutil.copy(stock, "faces.xml")
    assert figure("training boxes: ", run("faces", data_file("faces").parent)) >= 24
