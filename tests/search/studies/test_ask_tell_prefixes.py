"""Ask and tell with reused checkpoints, and with a held-out verdict."""

import pickle
import random

import pytest

import jaxcur

NAMES = ["easy", "medium", "odd"]


def score(curriculum, trial):
    return ("easy" in curriculum) + random.Random(str((curriculum, trial))).gauss(0, 0.1)


@pytest.mark.parametrize("algorithm", ["auto", "parallel"])
def test_a_request_names_what_is_trained_and_its_steps_count_once(algorithm, tmp_path):
    options = {"trials": 3, "reuse_prefixes": True, "state": tmp_path / "state"}
    kept, spent, reused = set(), 0, 0
    search = jaxcur.AskTell(NAMES, algorithm, **options)
    while requests := search.ask(1):
        request = pickle.loads(pickle.dumps(requests[0]))
        curriculum, trial = request
        prefixes = [(curriculum[: n + 1], trial) for n in range(len(curriculum))]
        assert len(request.trained) == sum(prefix in kept for prefix in prefixes)
        steps = 100 * (len(curriculum) - len(request.trained)) + 7
        search.tell(request, score(*request), steps=steps)
        kept, spent, reused = kept | set(prefixes), spent + steps, reused + len(request.trained)
    assert reused > 0 and search.result().search_steps == spent
    assert repr(jaxcur.AskTell(NAMES, algorithm, **options).result()) == repr(search.result())
    with pytest.raises(jaxcur.InputError, match="reuse_prefixes=True"):
        jaxcur.AskTell(NAMES, algorithm, state=options["state"])


def test_without_steps_each_new_stage_counts_as_one():
    found = jaxcur.AskTell(NAMES[:2], "depth", trials=1, reuse_prefixes=True).run(
        lambda curriculum, trial, trained: len(curriculum)
    )
    assert found.search_steps == 2 * found.evaluations - 1


def test_a_held_out_verdict_exposes_a_lucky_winner():
    def lucky(curriculum, trial):
        return score(curriculum, trial) * (1 if trial < 3 else -1)

    for function, verdict in [(score, "better"), (lucky, "worse")]:
        found = jaxcur.AskTell(NAMES, "greedy", trials=3, held_out_trials=8).run(function)
        assert (found.held_out.trials, found.held_out.verdict) == (8, verdict)
    assert jaxcur.AskTell(NAMES, "greedy", trials=3).run(score).held_out is None


def test_a_held_out_trial_whose_job_fails_is_left_out():
    search = jaxcur.AskTell(NAMES, "greedy", trials=1, held_out_trials=4)
    while requests := search.ask():
        for request in requests:
            fails = request.trial % 4 == 1
            search.fail(request) if fails else search.tell(request, score(*request))
    assert (search.result().held_out.trials, search.result().failed) == (3, 0)
