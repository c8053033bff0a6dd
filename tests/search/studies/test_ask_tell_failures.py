"""Crashed jobs, full disks and the states of other experiments."""

import json
import random
import resource
import shutil
import signal
from pathlib import Path

import pytest

import jaxcur
from tests.helpers import small

NAMES = ["easy", "medium", "odd", "x"]


def score(curriculum, trial):
    luck = random.Random(str((curriculum, trial))).gauss(0, 0.3)
    return (curriculum == ("easy", "medium")) + 0.3 * ("easy" in curriculum) + luck


def driven(crashes, on_crash, steps=100_000, **options):
    search, count = jaxcur.AskTell(NAMES, "auto", workers=4, **options), 0
    while not search.done:
        for request in search.ask():
            if crashes(count):
                getattr(search, on_crash)(request)
            else:
                search.tell(request, score(*request), steps=steps * (len(request.curriculum) + 1))
            count += 1
    return search, count


def test_a_job_that_is_tried_again_changes_nothing():
    calm, crashing = (driven(c, "retry")[0].result() for c in (lambda n: 0, lambda n: n % 50 == 0))
    assert crashing.tried == calm.tried and calm.curriculum == ("easy", "medium")


def test_a_job_that_is_tried_again_keeps_its_place_in_the_round():
    search = jaxcur.AskTell(["a"], "greedy", trials=6)
    first, second, third = search.ask(3)
    for request in (third, first, first, second):
        search.retry(request)
    search.tell(second, 0)
    search.tell(((), 4), 0)  # As from a job that was started before a restart.
    assert [request.trial for request in search.ask(4)] == [0, 2, 3, 5]
    assert search.ask() == [(("a",), trial) for trial in range(6)]
    assert search.ask() == [] and not search.done


def test_a_job_that_always_crashes_fails_in_the_end():
    search = jaxcur.AskTell(["a"], "greedy", trials=1)
    search.tell(search.ask(1)[0], 0)
    offers = 0
    while requests := search.ask():
        search.retry(requests[0], most=2)
        offers += 1
    with pytest.warns(jaxcur.ResultWarning, match="because a job failed.*among them: a"):
        assert (offers, search.result().failed) == (3, 1)


def test_failures_in_the_first_round_do_not_shrink_the_budget(tmp_path):
    search, count = driven(lambda n: n < 3, "fail", state=tmp_path / "state")
    assert count > driven(lambda n: False, "fail")[1] / 2
    for each in (search, jaxcur.AskTell(NAMES, "auto", workers=4, state=tmp_path / "state")):
        with pytest.warns(jaxcur.ResultWarning, match="3 curricula were ruled out"):
            assert "A job failed in 3" in str(each.result()) and each.done


def test_trials_of_no_steps_still_end_the_search():
    assert driven(lambda n: False, "fail", steps=0)[1] < 1000


def test_a_full_disk_costs_one_line(tmp_path):
    path = tmp_path / "state"
    search = jaxcur.AskTell(NAMES, "greedy", trials=1, state=path)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 20, usual[1]))
    try:
        with pytest.raises(jaxcur.TrainingError):
            search.tell(search.ask(1)[0], 1.0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        signal.signal(signal.SIGXFSZ, handler)
    search.run(score)
    assert jaxcur.AskTell(NAMES, "greedy", trials=1, state=path).done
    header, first, rest = path.read_text().split("\n", 2)
    header = json.dumps({"format": 1, "tasks": json.loads(header)["tasks"]})
    path.write_text(f"{header}\n{first[:20]}{rest}")  # As that format's release would have left it.
    with pytest.warns(jaxcur.ResultWarning, match="line 2 has lost a value"):
        assert len(jaxcur.AskTell(NAMES, "greedy", trials=1, state=path).ask()) == 1


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"seed": 5}, "seed"),
        ({"agent": {"alpha": 0.5}}, "agent"),
        ({"episodes": 9}, "task 'plain'"),
    ],
)
def test_another_experiments_state_is_refused(changes, part, tmp_path):
    path = tmp_path / "state"
    jaxcur.AskTell(small(), "greedy", state=path).run(score)
    assert json.loads(path.read_text().splitlines()[0])["format"] == 2
    assert jaxcur.AskTell(small(name="renamed"), "greedy", state=path).done
    with pytest.raises(jaxcur.InputError, match=f"another experiment, which differs in: {part}"):
        jaxcur.AskTell(small(**changes), "greedy", state=path)


def test_a_state_of_format_2_goes_on(tmp_path):
    """It has the first round of the search, in which the job for "x" failed."""
    path = shutil.copy(Path(__file__).with_name("ask-tell-format-2.jsonl"), tmp_path)
    search = jaxcur.AskTell(NAMES, "greedy", trials=1, state=path)
    assert {request.curriculum[:1] for request in search.ask()} == {("easy",)}
    with pytest.warns(jaxcur.ResultWarning, match="x"):
        search.result()
