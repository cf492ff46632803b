import numpy as np
import pytest
from slow_vision import clouds, smiley

from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.vision import (
    Cascade,
    cascade_training,
    jitter,
    load_cascade,
    mine_negatives,
    save_cascade,
    train_classifier,
)
from stumpwise.vision.examples import read_patches
from stumpwise.vision.features import Catalogue, Patches, Window

SMILEYS = np.array([smiley(12, seed) for seed in range(30)])


def file_of(cascade, folder):
    save_cascade(cascade, folder / "a.xml")
    return (folder / "a.xml").read_bytes()


def test_stumps_are_those_of_plain_gentle_adaboost():
    positives, negatives = clouds(0, 5 * 70, 6).reshape(-1, 5, 6), clouds(1, 5 * 110, 6).reshape(-1, 5, 6)
    patches, catalogue = Patches(np.concatenate([positives, negatives])), Catalogue(Window(6, 5))
    numbers = np.arange(len(catalogue))
    values = patches.values(catalogue.features(numbers))
    edges = (
        cascade_training._bin_features(patches, catalogue, numbers, ThreadPool(1))
        .table.bins["edge"]
        .reshape(len(numbers), -1)
    )
    left = values[:, None] < edges[:, :-1, None]
    y, weights = np.repeat([1, -1], [70, 110]), np.repeat([1 / 70, 1 / 110], [70, 110])
    (stage,) = train_classifier(positives, negatives, 12).stages
    assert len(stage.splits) == 12
    for split, own in zip(stage.splits, patches.values(stage.features), strict=True):
        gains = sum((side @ (weights * y)) ** 2 / np.maximum(side @ weights, 1e-12) for side in (left, ~left))
        goes_left = own < split["threshold"]
        votes = [np.average(y[side], weights=weights[side]) for side in (goes_left, ~goes_left)]
        assert [split["left_vote"], split["right_vote"]] == pytest.approx(votes, abs=1e-6)
        assert weights @ np.where(goes_left, *votes) ** 2 == pytest.approx(gains.max())
        weights = weights * np.exp(-y * np.where(goes_left, *votes))


def test_all_features_of_the_usual_window_fit_the_memory_limit():
    assert 162_336 <= cascade_training._features_that_fit(Patches(np.zeros((10_000, 24, 24), np.uint8))) < 170_000


def test_stages_meet_their_rates_and_report_them(train):
    reports = []
    cascade = train(progress=reports.append)
    finished = [report for report in reports if report.cascade]
    assert [report.stumps for report in finished] == [len(stage.splits) for stage in cascade.stages]
    assert len(reports) == cascade.n_features + 3
    assert all(report.detection_rate >= 0.995 and report.false_alarm_rate <= 0.08 for report in finished)
    assert finished[2].acceptance < finished[1].acceptance / 3 < finished[0].acceptance / 9
    unseen = jitter([smiley(12, seed) for seed in range(50, 80)], 300, strength=0.7, random_state=1)
    assert cascade.predict(unseen).mean() > 0.9
    assert cascade.predict(mine_negatives(Cascade(cascade.window), [clouds(50)], 2000)).mean() < 0.01


def test_resuming_and_threads_change_nothing(train, trained, tmp_path):
    save_cascade(train(n_stages=1), tmp_path / "first.xml")
    resumed = train(start=load_cascade(tmp_path / "first.xml"), n_jobs=2)
    assert file_of(resumed, tmp_path) == file_of(trained, tmp_path) != file_of(train(random_state=1), tmp_path)


def test_given_negatives_are_learned(train, trained):
    one_eyed = SMILEYS.copy()
    one_eyed[:, :6, :6] = one_eyed[:, 6:7, :1]
    assert train(negatives=one_eyed, n_stages=2).predict(one_eyed).mean() < 0.1
    assert Cascade(trained.window, trained.stages[:2]).predict(one_eyed).mean() > 0.3


@pytest.mark.usefixtures("many_cores")
def test_mined_negatives_are_distinct_and_accepted(trained):
    first = Cascade(trained.window, trained.stages[:1])
    backgrounds = [clouds(0, 240, 300), clouds(1)]
    mined = mine_negatives(first, backgrounds, 500, n_jobs=1)
    assert len(np.unique(mined, axis=0)) == 500 and first.predict(mined).all()
    assert np.array_equal(mined, mine_negatives(first, backgrounds, 500, n_jobs=3))


@pytest.mark.parametrize(("mirror", "views"), [(True, 8), (False, 1)])
def test_a_background_as_small_as_the_window_gives_its_orientations(mirror, views):
    assert len(mine_negatives(Cascade(Window(12, 12)), [clouds(0, 12, 12)], 50, mirror=mirror)) == views


def test_jitter_varies_every_patch_a_little():
    plain = jitter(SMILEYS, 60, strength=0, mirror=False)
    assert np.unique(plain, axis=0, return_counts=True)[1].tolist() == [2] * 30
    mirrored = {patch.tobytes() for patch in jitter(SMILEYS[:1], 20, strength=0)}
    assert mirrored == {SMILEYS[0].tobytes(), SMILEYS[0, :, ::-1].tobytes()}
    slight = jitter(SMILEYS[:1], 20, strength=0.1, mirror=False).astype(int)
    assert len(np.unique(slight, axis=0)) == 20 and np.abs(slight - SMILEYS[0]).mean() < 8


@pytest.mark.parametrize(("shape", "window"), [((19, 19), (19, 19)), ((200, 200), (24, 24)), ((50, 200), (12, 48))])
def test_the_default_window_has_the_positives_shape(shape, window):
    assert read_patches([clouds(0, *shape)], "positives", None).shape == (1, *window)


def test_training_stops_when_the_backgrounds_are_spent(train):
    with pytest.warns(UserWarning, match=r"Stopped after \d of 30 stages: the backgrounds gave only"):
        assert 1 <= len(train(backgrounds=[clouds(0, 40, 40)], n_stages=30).stages) < 10


def test_a_stage_that_misses_its_rate_says_so(train):
    with pytest.warns(UserWarning, match="Stage 1 lets .* through, above false_alarm_rate"):
        assert train(n_stages=1, max_stumps=4, false_alarm_rate=0.001).n_features == 4


def test_flat_positives_are_left_out(train):
    with pytest.warns(UserWarning, match="1 of 31 positives are left out as too flat"):
        train(positives=[*SMILEYS, np.zeros((12, 12))], n_stages=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positives": []}, "there are no positives"),
        ({"positives": SMILEYS // 20}, "all the positives are too flat"),
        ({"backgrounds": []}, "there are no backgrounds"),
        ({"backgrounds": [np.zeros((50, 50)), clouds(0, 5, 5)]}, "the backgrounds gave only 0"),
        ({"backgrounds": "no such folder"}, "no such folder is not a folder"),
        ({"max_stumps": 1, "detection_rate": 1}, "stage 1 cannot tell .* raise max_stumps"),
        ({"n_stages": 0}, "n_stages must be a whole number"),
        ({"n_negatives": 10**6}, "at most 200,000"),
        ({"false_alarm_rate": 0.999}, "below detection_rate"),
        ({"jitter": -1}, "jitter"),
        ({"random_state": -1}, "random_state"),
        ({"window": (100, 100)}, "limit is 4,096 pixels"),
        ({"window": (2, 9)}, "sides must be from 3"),
        ({"window": (9, 9), "start": Cascade(Window(12, 12))}, "has 12 x 12"),
    ],
)
def test_bad_input_is_named(train, changes, message):
    with pytest.raises(ValueError, match=message):
        train(**changes)


@pytest.mark.parametrize(
    ("negatives", "message"),
    [(SMILEYS, "no Haar feature tells"), (SMILEYS[:0], "0 negatives"), (SMILEYS[:, 1:], "the window is 12 x 12")],
)
def test_a_classifier_needs_two_kinds_of_one_size(negatives, message):
    with pytest.raises(ValueError, match=message):
        train_classifier(SMILEYS, negatives, max_features=100)


def test_real_faces_are_learned(data_file):
    data = np.load(data_file("faces/cbcl_train.npz"))
    faces, others = data["X"][data["y"] == 1], data["X"][data["y"] == 0]
    model = train_classifier(faces[:1500], others[:2000], 40, max_features=1000, n_jobs=1)
    assert model.predict(faces[1500:]).mean() > 0.9 and model.predict(others[2000:]).mean() < 0.1
