"""Files as people type them, and their mistakes."""

import json
import re
import unicodedata

import pytest

import jaxcur
from tests.helpers import ROOT, SMALL, experiment_key, python

DUDE = (
    'domain = "blockdude"\nfinal = "a"\n[[tasks]]\nname = "a"\nepisodes = 1\nmap = """\n{}\n"""\n'
)
ORDINARY = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "indented": lambda text: text.replace("\n", "\n\t  "),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "blank lines around maps": lambda text: text.replace('"""\n', '"""\n\n').replace(
        '\n"""', '\n\n"""'
    ),
    "letter case": lambda text: text.replace('"gridworld"', '"GridWorld"\ntransfer = "SUBSET"'),
    "maps as lists of rows": lambda text: re.sub(
        r'(?s)"""(.*?)"""', lambda map: json.dumps(map[1].split()), text
    ),
    "the default kind": lambda text: text + '[agent]\nkind = "SARSA"',
    "floats for integers": lambda text: text.replace("= 25", "= 25.0").replace("-50", "-50.0"),
}


@pytest.mark.parametrize("change", ORDINARY)
def test_an_ordinary_file_equals_a_clean_one(small_file, change):
    clean = experiment_key(jaxcur.load_experiment(small_file))
    small_file.write_bytes(ORDINARY[change](SMALL).encode())
    assert experiment_key(jaxcur.load_experiment(small_file)) == clean


def test_accents_match_however_they_are_encoded(small_file, command):
    results = []
    for in_file, typed in [("NFC", "NFD"), ("NFD", "NFC")]:
        name = unicodedata.normalize(in_file, "prés")
        small_file.write_text(SMALL.replace("plain", name), encoding="utf-8")
        flag = unicodedata.normalize(typed, "--curriculum=prés, fire")
        results.append(json.loads(command("evaluate", small_file, flag, "--json")[1]))
    assert results[0] == results[1] and results[0]["curriculum"] == ["prés", "fire"]


@pytest.mark.parametrize("name", ["草原", "salle\u00a01", "می\u200cشود", "👨\u200d🔧"])
def test_a_name_may_be_in_any_script(small_file, name):
    small_file.write_text(SMALL.replace("plain", name), encoding="utf-8")
    assert jaxcur.load_experiment(small_file).sources[0] == name


def edited(old, new):
    assert old in SMALL
    return SMALL.replace(old, new, 1)


def level(rows):
    return DUDE.format("\n".join(rows.split()))


def with_agent(line):
    return f"{SMALL}[agent]\n{line}\n"


MISTAKES = {
    "task 'plain': map row 2: ragged rows": edited("\n....\n", "\n...\n"),
    "task 'plain': map row 2, column 2: unknown cell 'x'": edited("\n....\n", "\n.x..\n"),
    "task 'plain': map: there is no start": edited("A...", "...."),
    "task 'plain': map: there is more than one start: at row 3, column 1": edited("A...", "A..A"),
    "task 'plain': map: there is no treasure": edited("...T", "...."),
    "task 'plain': the goal cannot be reached": edited("\n....\n", "\n#P##\n"),
    "task 'a': the goal cannot be reached": level(".#. >#E ###"),
    "row 1, column 1: the agent is in mid-air": level(">.. ..E ###"),
    "row 1, column 2: the block is in mid-air": level(".B. >.E ###"),
    "duplicate task name 'fire'": edited('"plain"', '"fire"'),
    "unknown final task 'bth'; did you mean 'both'": edited('"both"', '"bth"'),
    "unknown domain 'gridwold'; did you mean 'gridworld'": edited("gridworld", "gridwold"),
    "domain 'nowhere.at:All' cannot be imported": edited("gridworld", "nowhere.at:All"),
    "unknown key 'trails'; did you mean 'trials'": edited("trials", "trails"),
    "task 'plain': unknown key 'episods'; did you mean 'episodes'": edited("episodes", "episods"),
    "task 'plain': the key 'episodes' is missing": edited("episodes = 25\n", ""),
    "agent: unknown key 'lamda'; did you mean 'lambda'": with_agent("lamda = 1"),
    "agent: unknown kind 'sarza'; did you mean 'sarsa'": with_agent('kind = "sarza"'),
    "agent: should be a table": edited("trials = 3", "agent = 3"),
    "agent.alpha: should be a finite number": with_agent("alpha = nan"),
    "agent.epsilon: should be less than or equal to 1": with_agent("epsilon = 2"),
    "agent.gamma: should be a number, not true": with_agent("gamma = true"),
    "metrics.threshold: should be a finite number": edited("-50", "-inf"),
    "metrics: regret_floor, 500, is above": edited("threshold = -50", "regret_floor = 500"),
    "trials: should be greater than or equal to 1": edited("trials = 3", "trials = 0"),
    "task 'both': slip: should be less than or equal to 1": SMALL + "slip = 1.5",
    "treasure.x.width: should be greater": SMALL + 'variables = { "treasure.x" = { width = 0 } }',
    "unknown variable 'tresure.x'; did you mean": SMALL + 'variables = { "tresure.x" = {} }',
    "max_length: 4 is above the number of source tasks": edited("trials = 3", "max_length = 4"),
    "task 'both': give episodes or steps, not both": SMALL + "steps = 5",
    "unknown test task 'fier'; did you mean 'fire'": edited("trials = 3", 'test = ["fier"]'),
    "the task 'both' is named twice": edited("trials = 3", 'test = "both"'),
    "space.durations: should be greater than 0": SMALL + "[space]\ndurations = [0]",
    "metrics: evaluate_every counts episodes": edited(
        "threshold = -50", "evaluate_every = 5"
    ).replace("episodes", "steps"),
    "not valid TOML": edited('"both"', "both"),
    "bytes is over the limit": SMALL + "#" * 10_000_000,
    "tasks is over the limit of 500": SMALL + "[[tasks]]\n" * 500,
    "side of the map is over the limit of 400": level(">E" + "." * 400),
    "trials times episodes in task 'plain' is over": edited("= 25", "= 10_000_000"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_its_place_and_cause(small_file, command, message):
    small_file.write_text(MISTAKES[message])
    with pytest.raises(jaxcur.InputError, match=re.escape(message)) as caught:
        jaxcur.load_experiment(small_file)
    assert str(caught.value).startswith(str(small_file))
    assert command("search", small_file, "--json") == (2, "", f"jaxcur: {caught.value}\n")


def test_another_encoding_is_named(small_file):
    small_file.write_bytes(SMALL.encode("utf-16"))
    with pytest.raises(jaxcur.InputError, match="save the file as UTF-8"):
        jaxcur.load_experiment(small_file)


@pytest.mark.slow
def test_a_file_names_a_domain_beside_it(tmp_path):
    (tmp_path / "mine.py").write_text("from examples.custom_domain import Courier\nprint('noise')")
    tasks = "".join(f'[[tasks]]\nname = "d{n}"\nepisodes = 9\ndistance = {n}\n' for n in (2, 5))
    (tmp_path / "mine.toml").write_text(f'domain = "mine:Courier"\nfinal = "d5"\n{tasks}')
    result = python("-m", "jaxcur", "search", tmp_path / "mine.toml", "--json", cwd=ROOT)
    assert json.loads(result.stdout)["evaluations"] == 2


def test_loading_keeps_the_other_keys_of_each_table(small_file):
    small_file.write_text(with_agent("lambda = 0.5"))
    overrides = {"space.repeats": True}
    changes = {"agent": {"alpha": 0.2}, "metrics": {"evaluate_every": 5}, "space": {"mix": 2}}
    loaded = jaxcur.load_experiment(small_file, overrides=overrides, **changes)
    assert (loaded.agent.alpha, loaded.agent.lambda_) == (0.2, 0.5)
    assert (loaded.metrics.evaluate_every, loaded.metrics.threshold) == (5, -50)
    assert (loaded.space.mix, loaded.space.repeats) == (2, True)
    assert jaxcur.load_experiment(small_file, agent={"lambda_": 0.7}).agent.lambda_ == 0.7
    # The keys of one learner mean nothing to another.
    assert jaxcur.load_experiment(small_file, agent={"kind": "ppo"}).agent.lambda_ == 0.95


@pytest.mark.parametrize("name", ["CartPole-v1", "DoorKey-5x5"])
def test_loading_an_id_keeps_its_learner(name):
    usual = jaxcur.load_experiment(name)
    changed = jaxcur.load_experiment(name, agent={"hidden": [8]}, metrics={"evaluate_steps": 4096})
    assert dict(changed.agent) == dict(usual.agent) | {"kind": "ppo", "hidden": (8,)}
    assert dict(changed.metrics) == dict(usual.metrics) | {"evaluate_steps": 4096}


def test_replacing_a_table_warns_of_what_it_drops_and_updating_keeps_it(small_file):
    small_file.write_text(with_agent("lambda = 0.5"))
    with pytest.warns(jaxcur.ResultWarning, match="drops threshold = -50"):
        reset = jaxcur.load_experiment(small_file).replace(metrics={"evaluate_every": 5})
    with pytest.warns(jaxcur.ResultWarning, match="drops lambda = 0.5"):
        assert reset.replace(agent={"alpha": 0.2}).agent.lambda_ == 0.9
    assert reset.metrics.threshold is None
    kept = jaxcur.load_experiment(small_file).updated(
        agent={"alpha": 0.2}, metrics={"evaluate_every": 5}, trials=7
    )
    assert (kept.agent.alpha, kept.agent.lambda_, kept.trials) == (0.2, 0.5, 7)
    assert (kept.metrics.threshold, kept.metrics.evaluate_every) == (-50, 5)
    assert kept.updated(agent={"lambda_": 0.7}).agent.lambda_ == 0.7
