import csv
import json
import sys

import numpy as np
import pytest
from absl.flags import FlagValues

import jaxcur
from jaxcur.cli.main import COMMANDS, load_command
from jaxcur.search.metrics import METRICS
from tests.helpers import ROOT, SMALL, capped, python


def test_evaluate(command, small_file):
    status, output, _ = command(
        "evaluate", small_file, "--curriculum=plain,", "fire", "--trials", 2, "--json"
    )
    record = json.loads(output)
    (result,) = jaxcur.Evaluator(jaxcur.load_experiment(small_file, trials=2)).evaluate(
        [["plain", "fire"]]
    )
    assert status == 0 and record["curriculum"] == ["plain", "fire"]
    assert list(record["metrics"]) == list(METRICS)
    assert record["metrics"]["regret"] == result.metrics["regret"]
    np.testing.assert_equal(
        [record["returns"], record["actions"]], [result.returns, result.actions]
    )
    assert "of 3 trials reached the threshold" in command("evaluate", small_file)[1]


def test_search(command, small_file):
    flags = "--metric=Max-Return", "--algorithm=DEPTH", "--max-length=2", "--held-out_trials=5"
    record = json.loads(command("search", small_file, *flags, "--json")[1])
    found = jaxcur.find_curriculum(
        jaxcur.load_experiment(small_file, max_length=2), "max_return", "depth", held_out_trials=5
    )
    assert record["evaluations"] == len(record["history"]) == 6
    assert [record[key] for key in ("curriculum", "value", "baseline")] == [
        list(found.curriculum),
        found.value,
        found.baseline,
    ]
    assert (record["held_out"]["value"], record["held_out"]["baseline"]) == (
        found.held_out.value,
        found.held_out.baseline,
    )
    _, output, errors = command("search", small_file)
    assert "holds on held-out trials" in output and "curricula [" in errors
    assert "within the noise" in command("search", small_file, "--held_out_trials=1")[1]


def test_a_threshold_that_nothing_reaches(command, small_file):
    small_file.write_text(SMALL.replace("-50", "1000"))
    search = "search", small_file, "--metric=time_to_threshold"
    assert "No curriculum reached the threshold" in command(*search)[1]
    assert json.loads(command(*search, "--json")[1])["value"] is None
    assert "no curriculum reaches the threshold" in command("exhaust", small_file)[1]


def test_diverged_weights(command, small_file):
    small_file.write_text(SMALL.replace("= 25", "= 100") + "[agent]\nalpha = 10\nepsilon = 1")
    assert "diverged in 3 trials" in command("evaluate", small_file)[1]
    assert "diverged in 16 curricula" in command("exhaust", small_file)[1]
    assert command("search", small_file)[0] == 1


def test_exhaust_export_and_compare(command, small_file, tmp_path):
    store, out = tmp_path / "store", tmp_path / "all.csv"
    first, again = (
        json.loads(command("exhaust", small_file, "--store", store, "--json")[1]) for _ in range(2)
    )
    assert first["curricula"] == 16 and first["steps"] > 0 == again["steps"]
    assert first["best"] == again["best"] and list(first["best"]) == list(METRICS)
    command("evaluate", small_file, "--store", store, "--trials=4")
    assert command("export", store, "--out", out)[0] == 0
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert len(rows) == 16 * 3 + 1
    best = first["best"]["regret"]
    chosen = [
        float(row["regret"]) for row in rows if row["curriculum"] == ",".join(best["curriculum"])
    ]
    assert np.mean(chosen) == pytest.approx(best["value"])
    assert command("export", store, "--out", store)[0] == 2
    output = command("compare", store, "--algorithms=random, greedy", "--seeds=2", "--workers=2")[1]
    assert ["random", "1.0", "1.0", "1.0"] in [line.split()[:4] for line in output.splitlines()]


def test_design_tools(command, tmp_path):
    path = tmp_path / "mine.toml"
    assert command("init", path)[0] == 0
    path.write_text(path.read_text() + "# mine\n")
    assert command("init", path)[0] == 2 and path.read_text().endswith("# mine\n")
    output = command("check", path)[1]
    for expected in [
        "  F....T\n",
        "states: 36",
        "optimal return: 191",
        "transfers to: fire, pit, valley",
        "exhaust",
    ]:
        assert expected in output
    assert (
        json.loads(command("calibrate", path, "--trials=10", "--json")[1])["tasks"]["field"][
            "episodes"
        ]
        < 100
    )
    assert command("evaluate", path, "--curriculum=fire", "--draw", tmp_path / "path.png")[0] == 0
    assert (tmp_path / "path.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("serch FILE", "did you mean 'search'"),
        ("search", "EXPERIMENT is required"),
        ("search FILE again", "unrecognized arguments: again"),
        ("help serch", "did you mean 'search'"),
        ("search nothing.toml", "no such file"),
        ("search gridworld12", "did you mean 'gridworld-12'"),
        ("search FILE --metrc=regret", "did you mean '--metric'"),
        ("search FILE --metric=regrt", "did you mean 'regret'"),
        ("search FILE --algorithm=beam", "unknown algorithm"),
        ("search FILE --algorithm=greedy --width=2", "only the parallel"),
        ("search FILE --width=0", "width: should be"),
        ("search FILE --budget=-1", "budget: should be"),
        ("search FILE --trials=many", "--trials=many"),
        ("search FILE --trials=1000000", "over the limit"),
        ("search FILE --workers=0", "workers: should be"),
        ("search FILE --store=FILE", "not a jaxcur store"),
        ("search FILE --store=FILE/no/store", "store"),
        ("evaluate FILE --curriculum=fire,fire", "'fire' is repeated"),
        ("evaluate FILE --curriculum=fier", "did you mean 'fire'"),
        ("evaluate FILE --curriculum=both", "is the final task"),
        ("evaluate FILE --draw=path.txt", "should end in"),
        ("evaluate mountaincar --draw=FILE.png", "needs Sarsa(λ) on a map"),
        ("exhaust FILE --max_length=9", "above the number"),
        ("exhaust gridworld-12 --max_length=12", "over the limit"),
        ("reproduce FILE", "--out is required"),
        ("reproduce FILE --out=FILE/report", "cannot write"),
        ("calibrate FILE --tolerance=nan", "tolerance: should be"),
        ("compare FILE", "not a jaxcur store"),
        ("search FILE --algorithm=tpe", "optional extra 'optuna'"),
        ("search FILE --scheduler=127.0.0.1:1", "optional extra 'dask'"),
    ],
)
def test_a_mistake_stops_before_any_training(command, small_file, monkeypatch, line, message):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.setattr(jaxcur.Sarsa, "train", None)
    status, output, errors = command(
        *(word.replace("FILE", str(small_file)) for word in line.split())
    )
    assert (status, output) == (2, "")
    assert message in errors and errors.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("exhaust", 2),
        ("reproduce --out=out", 2),
        ("search --width=1000000", 2),
        ("search --algorithm=surrogate --budget=30", 0),
    ],
)
@pytest.mark.slow
def test_30_tasks_at_length_30_under_a_cap(tmp_path, line, status):
    tasks = "".join(f'[[tasks]]\nname = "{n}"\nepisodes = 2\nmap = "A.T"\n' for n in range(31))
    (tmp_path / "big.toml").write_text(f'domain = "gridworld"\nfinal = "0"\n{tasks}')
    result = python(
        *capped(DATA=4 * 2**30, CPU=120), *line.split(), "big.toml", "--workers=2", cwd=tmp_path
    )
    assert result.returncode == status, result.stderr
    assert ("over the limit" in result.stderr) == bool(status)


def test_help_and_version_import_nothing_heavy():
    lines = [["--help"], ["--version"], *([name, "--help"] for name in COMMANDS)]
    code = f"import sys\nfrom jaxcur.cli.main import run\nassert not any(map(run, {lines}))\n"
    result = python("-c", code + "assert not {'jax', 'numpy'} & set(sys.modules)")
    assert result.returncode == 0, result.stderr
    assert f"jaxcur {jaxcur.__version__}" in result.stdout and "--algorithm" in result.stdout


@pytest.mark.slow
def test_the_library_defines_no_flags_starts_no_back_end_and_works_with_x64():
    code = """
import chex, jax
from absl import flags
from jax._src import xla_bridge
before = set(flags.FLAGS), dict(jax.config.values)
from jaxcur import *
assert before == (set(flags.FLAGS), dict(jax.config.values))
assert not xla_bridge.backends_are_initialized()
from tests.helpers import dude, grid, small, with_sarsa
def results():
    domains = [dude(".... >B.E ####"), grid("F.T A..", slip=0.2), MountainCar.create(power=0.02)]
    setups = [small(), with_sarsa(small(), vmapped=True)]
    setups += [Experiment([Task("t", domain, 9)], "t") for domain in domains]
    return [Evaluator(setup).values([()], "jumpstart") for setup in setups]
plain = results()
assert before[1] == dict(jax.config.values)
jax.config.update("jax_enable_x64", True)
assert results() == plain
"""
    result = python("-W", "error::FutureWarning", "-c", code, cwd=ROOT)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("line", ["", "help", "-h", "help --help", "help help", "--help -h"])
def test_the_overview_lists_every_command(command, line):
    status, output, _ = command(*line.split())
    assert status == 0 and all(f"\n  {name} " in output for name in COMMANDS)


@pytest.mark.parametrize("line", ["help export", "export -h", "EXPORT store --bad --help"])
def test_a_commands_help(command, line):
    status, output, _ = command(*line.split())
    assert status == 0 and "usage: jaxcur export" in output and "--out " in output


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_has_examples_whose_flags_the_command_takes(command, name):
    output = command(name, "--help")[1]
    examples = [line.split()[1:] for line in output.splitlines() if line.startswith("  jaxcur ")]
    assert examples and "repeat this option" not in output
    for example in examples:
        load_command(name).define(options := FlagValues())
        assert options(example)[0] == name


@pytest.mark.parametrize("name", ["evaluate", "search", "exhaust", "calibrate"])
def test_every_command_warns_of_a_goal_out_of_reach(command, small_file, name):
    small_file.write_text("max_steps = 6\n" + SMALL)
    _, output, errors = command(name, small_file)
    assert errors.count("jaxcur: warning: task 'both': the goal is 7 steps away") == 1
    assert "reached the threshold" not in output and "holds" not in output
    assert "beyond max_steps" in json.loads(command(name, small_file, "--json")[1])["warnings"][0]


def test_a_tie_of_all_curricula_is_said(command, small_file):
    search = "search", small_file, "--metric=max_return", "--max_length=1"
    small_file.write_text(SMALL.replace("F...T\n.....\n....P\nA....", "AT"))
    assert "All curricula that were tried tie" in command(*search)[1]
    assert json.loads(command(*search, "--json")[1])["tied"]
    assert "all curricula tie" in command("exhaust", small_file)[1]


def test_the_surrogate_refuses_very_long_curricula(command, tmp_path):
    tasks = "".join(f'[[tasks]]\nname = "{n}"\nepisodes = 2\nmap = "AT"\n' for n in range(102))
    (tmp_path / "big.toml").write_text(f'domain = "gridworld"\nfinal = "0"\n{tasks}')
    status, _, errors = command("search", tmp_path / "big.toml", "--algorithm=surrogate")
    assert status == 2 and "set max_length" in errors


@pytest.mark.slow
def test_a_compiled_program_that_was_cut_short_is_replaced(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    arguments = "-m", "jaxcur", "evaluate", "gridworld-12", "--trials=1"
    python(*arguments)
    for entry in (entries := list(tmp_path.rglob("*-cache"))):
        entry.write_bytes(entry.read_bytes()[:100])
    assert "Warning" not in python(*arguments).stderr
    assert entries and all(entry.stat().st_size > 100 for entry in entries)
