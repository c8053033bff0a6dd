import json
import pickle
import re

import numpy as np
import pytest

import jaxcur
from jaxcur.search.algorithms.searches import ALGORITHMS
from tests.helpers import SMALL, grid, small
from tests.learners.test_adapters import ByHand, experiment
from tests.search.execution.test_stage_loop import practice


def test_source_tasks_that_cannot_help_get_that_verdict():
    """They have variables that the final task lacks, so nothing is carried."""
    sources = [
        jaxcur.Task(name, grid(rows), 60) for name, rows in [("a", "TF..A"), ("b", "T.A ..F")]
    ]
    useless = jaxcur.Experiment([*sources, jaxcur.Task("end", grid("...T .... A..."), 40)], "end")
    comparison = jaxcur.compare_curricula(useless, ["a", "b"], trials=20)
    assert comparison.others["none"].verdict == "worse"
    assert comparison.verdict.startswith("Use the final task alone instead")
    assert "The source tasks do not help" in comparison.verdict
    with pytest.warns(jaxcur.ResultWarning, match="tie"):
        found = jaxcur.find_curriculum(useless, baselines="all", held_out_trials=20)
    assert "the search found none that helps" in str(found)


def test_the_comparison_is_at_the_winners_own_total():
    comparison = jaxcur.compare_curricula(
        practice(), ["quick"], against=[["other"]], metric="max_return", trials=6
    )
    values = {name: each and each.value for name, each in comparison.others.items()}
    assert (comparison.total_steps, comparison.chosen.value) == (55, 95)
    assert values == {"none": 55, "listed": 80, "uniform": None, "teacher": None, "other": 90}
    assert "uniform was not run: a learner of your own is given one task at a time" in str(
        comparison
    )
    assert "worth its cost" in comparison.verdict and "simpler" not in comparison.verdict
    assert comparison.to_frame().gain.tolist() == [0, 40, 15, 5]


def test_a_learner_that_cannot_pause_gets_reasons_and_still_a_report(tmp_path):
    found = jaxcur.find_curriculum(
        experiment(ByHand()), "jumpstart", baselines="none", held_out_trials=2
    )
    assert found.baselines.others == {"none": None} and "can pause" in str(found)
    assert "Best curriculum for jumpstart: c, b, a" in found.report(tmp_path).read_text()


@pytest.mark.slow
def test_one_command_answers_the_reviewer(command, small_file, tmp_path):
    small_file.write_text(SMALL.replace("plain", "<i>plain") + "[space]\ndurations = [0.5, 1]")
    flags = "--held_out_trials=10", "--report", tmp_path / "out", "--store", tmp_path / "store"
    status, output, _ = command("search", small_file, *flags, "--json")
    record, page = json.loads(output), (tmp_path / "out" / "report.html").read_text()
    assert status == 0 and list(record["baselines"]) == ["none", "listed", "uniform", "teacher"]
    for each in record["baselines"].values():
        assert each["gain"] == pytest.approx(
            record["equal_steps"]["chosen"]["value"] - each["value"]
        )
        assert each["interval"][0] < each["value"] < each["interval"][1]
    assert len({each["value"] for each in record["baselines"].values()}) == 4
    for part in [
        "without ",
        "after each stage",
        "Everything tried",
        "--held_out_trials=10",
        "&lt;i&gt;plain",
    ]:
        assert part in page
    assert "<i>plain" not in page and not re.search(r'(src|href)="(?!data:|#)', page)
    assert command("export", tmp_path / "store", "--out", tmp_path / "csv")[0] == 0
    assert {line[0] for line in (tmp_path / "csv").read_text().splitlines()[1:]} == {"1"}


def test_evaluate_compares_the_curricula_that_it_is_given(command, small_file):
    flags = (
        "--curriculum=plain",
        "--against=plain,fire@0.5",
        "--against=fire+pit",
        "--baselines=none",
    )
    record = json.loads(
        command("evaluate", small_file, *flags, "--held_out_trials=10", "--json")[1]
    )
    assert [each["curriculum"] for each in record["against"]] == [
        ["plain", "fire@0.5"],
        ["fire+pit"],
    ]
    assert record["equal_steps"]["total_steps"] == round(
        sum(np.mean(s["steps"]) for s in record["stages"])
    )


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    store = tmp_path_factory.mktemp("rich") / "store"
    space = {"durations": [0.5, 1], "repeats": True, "mix": 2}
    evaluator = jaxcur.Evaluator(small(max_length=2, space=space), store=store)
    table = jaxcur.exhaust(evaluator)
    evaluator.evaluate([["plain@0.1"]])
    table.save(store.with_name("table"))
    return evaluator, table, store


def test_a_rich_space_has_a_table_in_a_store_and_in_a_file(rich):
    evaluator, table, store = rich
    live = jaxcur.Evaluator(evaluator.experiment).values(table.curricula(), "regret")
    for each in (table, jaxcur.load_table(store), jaxcur.load_table(store.with_name("table"))):
        assert len(each) == 1 + 12 + 144 and each.all_values("regret").tolist() == live


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_search_works_in_a_rich_space(rich, algorithm):
    table = rich[1]
    found = jaxcur.find_curriculum(table, "regret", algorithm, budget=60)
    assert found.value > found.baseline and found.curriculum in set(table.curricula())
    assert any("+" in stage for tried in found.tried for stage in tried.curriculum)


def test_in_a_notebook(rich, capsys):
    evaluator, table, _ = rich
    found = jaxcur.find_curriculum(evaluator, "regret", "greedy", progress=True, held_out_trials=5)
    assert re.search(r"/25 curricula .*best so far", capsys.readouterr().err)
    assert repr(found).startswith("Best curriculum for regret") and "Gain" in repr(found)
    assert pickle.loads(pickle.dumps(found)).tried == found.tried
    assert found.to_frame().query("chosen").curriculum.item() == found.curriculum
    frame = table.to_frame()
    assert frame.curriculum[frame.regret.idxmax()] == table.best("regret")[0]
    assert (len(table.to_frame(trials=True)), len(table.evaluate([()])[0].to_frame())) == (471, 3)
    assert repr(evaluator.experiment.tasks[0]) == "<Task 'plain': GridWorld, 25 episodes>"
    assert repr(evaluator).startswith("<Evaluator of 'experiment': 3 trials")


def test_ctrl_c_leaves_the_best_so_far(rich):
    def interrupted(problem):
        problem.evaluate([["plain"], ["fire"]])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        jaxcur.find_curriculum(rich[0], "regret", interrupted)
    assert caught.value.finding is rich[0].best_so_far and caught.value.finding.evaluations == 3


def test_reproduce_trains_nothing_again_with_a_store(tmp_path, monkeypatch):
    options = {"out": tmp_path, "store": tmp_path / "store", "held_out_trials": 3}
    monkeypatch.setattr("jaxcur.search.studies.paper_study.write_reproduction", lambda *_: None)
    jaxcur.reproduce(small(), **options)
    monkeypatch.setattr(jaxcur.Sarsa, "train", None)
    jaxcur.reproduce(small(), **options)
    assert len(jaxcur.load_table(tmp_path / "store")) == 16
    with pytest.raises(jaxcur.TrainingError):  # So the run above would have failed, had it trained.
        jaxcur.reproduce(small(seed=1), **options)
