import pytest

from stumpwise.runtime.thread_pool import Pacer


def share_alone(pacer, alone, shared, repeats=300):
    choices = []
    for _ in range(repeats):
        choices.append(pacer.alone)
        pacer.record(alone if pacer.alone else shared)
    return sum(choices) / repeats


@pytest.mark.parametrize("shared, expected", [(0.0005, 0.05), (0.002, 0.95)])
def test_the_quicker_way_is_taken_but_for_brief_trials(shared, expected):
    assert share_alone(Pacer(), 0.001, shared) == pytest.approx(expected, abs=0.01)


def test_a_long_task_is_never_tried_alone():
    assert share_alone(Pacer(), 0.2, 0.1) == 0


def test_it_shares_again_once_the_other_cores_are_free():
    pacer = Pacer()
    assert share_alone(pacer, 0.001, 0.004) > 0.9
    assert share_alone(pacer, 0.001, 0.0005) < 0.1
