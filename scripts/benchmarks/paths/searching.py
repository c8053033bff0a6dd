"""The searches' commands and calls, on a user's own noisy domain."""

import collections
import gc
import itertools
import math
import shutil
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxcur
from benchmarks.paths import ferry
from benchmarks.paths.timing import Case, Command
from jaxcur.learners.curves import Evaluation
from jaxcur.learners.session import trial_seeds

Work = Callable[[], object]
Curriculum = tuple[str, ...]

_FILE, _STORE = "rivers.toml", "rivers.db"
_EVALUATION = Evaluation(every=10, episodes=3)
_SETTINGS = f"""
final = "estuary"
max_steps = 40
agent = {{ alpha = 0.2 }}

[metrics]
threshold = -25
regret_target = -12
regret_floor = -40
jumpstart_episodes = 5
evaluate_every = {_EVALUATION.every}
evaluation_episodes = {_EVALUATION.episodes}
"""


def _write(sources: int, episodes: int = 20, *, max_length: int = 2, trials: int = 10) -> str:
    """Writes an experiment and its domain into the current folder, and returns the file's name."""
    rivers = {f"river-{n}": (3 + n % 7, 0.03 * math.sin(n)) for n in range(sources)}
    rivers["estuary"] = 12, 0.02
    lines = ['domain = "ferry:river"', f"max_length = {max_length}", f"trials = {trials}"]
    lines.append(_SETTINGS)
    for name, (width, current) in rivers.items():
        lines += ["[[tasks]]", f'name = "{name}"', f"episodes = {episodes}"]
        lines += [f"width = {width}", f"current = {current}"]
    Path(_FILE).write_text("\n".join(lines))
    shutil.copy(ferry.__file__, ".")
    return _FILE


def _load(path: str) -> jaxcur.Experiment:
    """Only the commands look for a domain's module beside the file."""
    text = Path(path).read_text().replace("ferry:", f"{ferry.__name__}:")
    Path("importable.toml").write_text(text)
    return jaxcur.load_experiment("importable.toml")


def _with_curricula(count: int, **options: int) -> str:
    """Writes an experiment with about `count` curricula, of up to two stages."""
    return _write(round(math.sqrt(count)), **options)


def _warm(path: str) -> jaxcur.Experiment:
    """Loads an experiment, and compiles its loops."""
    experiment = _load(path)
    with jaxcur.Evaluator(experiment, workers=1) as evaluator:
        evaluator.evaluate([experiment.sources[: experiment.max_length]])
    return experiment


def _all_curricula(experiment: jaxcur.Experiment) -> list[Curriculum]:
    lengths = range(experiment.max_length + 1)
    return [c for n in lengths for c in itertools.permutations(experiment.sources, n)]


def _train_bare(experiment: jaxcur.Experiment, curricula: Iterable[Curriculum]) -> None:
    """Makes only the learner's own calls: each shared prefix once, and alike runs in a batch."""
    learner = jaxcur.Sarsa(experiment.tasks, experiment.agent)
    whole = [(*curriculum, experiment.final) for curriculum in curricula]
    runs = {names[:length] for names in whole for length in range(1, len(names) + 1)}
    batches = collections.defaultdict(list)
    for run in sorted(runs):
        batches[len(run), run[-1]].append(run)
    agents: dict[Curriculum, Any] = {}
    for (length, name), batch in sorted(batches.items()):
        task, is_final = experiment.by_name[name], name == experiment.final
        seeds = trial_seeds(experiment.seed, name, range(experiment.trials))
        entering = [
            learner.carry(agents[run[:-1]], task) if length > 1 else learner.start(task, seeds)
            for run in batch
        ]
        trained = learner.train(entering, task, seeds, _EVALUATION if is_final else None)
        agents.update(zip(batch, (own for own, _ in trained), strict=True))


def _bare_exhaust(curricula: int) -> Work:
    """Compiles as it goes, as a command must."""
    experiment = _load(_with_curricula(curricula))
    return partial(_train_bare, experiment, _all_curricula(experiment))


def _bare_evaluate(curricula: int) -> Work:
    experiment = _load(_with_curricula(curricula))
    _train_bare(experiment, [experiment.sources[:2]])  # Compiles.
    return partial(_train_bare, experiment, _all_curricula(experiment))


def _bare_search(episodes: int) -> Work:
    """At length 2, the parallel search tries every curriculum."""
    experiment = _load(_write(4, episodes))
    return partial(_train_bare, experiment, _all_curricula(experiment))


def _search_command(episodes: int) -> Work:
    return Command(["search", _write(4, episodes), "--held_out_trials=0"])


def _exhaust_command(curricula: int) -> Work:
    return Command(["exhaust", _with_curricula(curricula)])


def _reproduce_command(curricula: int) -> Work:
    return Command(["reproduce", _with_curricula(curricula), "--out=paper"])


def _evaluate_command(episodes: int) -> Work:
    return Command(["evaluate", _write(2, episodes), "--curriculum=river-0,river-1", "--json"])


def _calibrate_command(episodes: int) -> Work:
    return Command(["calibrate", _write(2), f"--max_episodes={episodes}"])


def _check_command(tasks: int) -> Work:
    return Command(["check", _write(tasks - 1, max_length=0)])


def _compare_command(budget: int) -> Work:
    options = f"--budget={budget}", "--seeds=1", "--metrics=regret", "--workers=1"
    searches = "parallel,random,tabu,genetic,surrogate"
    return Command(["compare", "gridworld-12", f"--algorithms={searches}", *options])


def _store_command(command: str, out: str, curricula: int) -> Work:
    experiment = _load(_with_curricula(curricula, episodes=5, trials=2))
    with jaxcur.Evaluator(experiment, store=_STORE) as evaluator:
        jaxcur.exhaust(evaluator)
    return Command([command, _STORE, f"--out={out}"])


def _evaluate_all(experiment: jaxcur.Experiment, store: str | None = None) -> None:
    with jaxcur.Evaluator(experiment, store=store, workers=1) as evaluator:
        evaluator.evaluate(_all_curricula(experiment))


def _evaluate(curricula: int) -> Work:
    return partial(_evaluate_all, _warm(_with_curricula(curricula)))


def _evaluate_with_store(curricula: int) -> Work:
    experiment = _warm(_with_curricula(curricula))

    def work() -> None:
        _evaluate_all(experiment, _STORE)
        _evaluate_all(experiment, _STORE)  # Reads every curve, and trains nothing.
        jaxcur.load_table(_STORE).save("table.npz")
        jaxcur.load_table("table.npz")

    return work


def _open_evaluator(tasks: int) -> Work:
    _load(_write(2))  # Starts JAX.
    path = _write(tasks - 1)
    return lambda: jaxcur.Evaluator(_load(path), store=_STORE).close()


def _find_by_steps(steps: int) -> Work:
    evaluator = jaxcur.Evaluator(_warm(_write(12, max_length=4)), workers=1)
    find = partial(jaxcur.find_curriculum, evaluator, algorithm="auto", held_out_trials=0)
    find(step_budget=1)  # Imports the model.
    return partial(find, step_budget=steps)


def _report(curricula: int) -> Work:
    experiment = _load(_with_curricula(curricula))
    found = jaxcur.find_curriculum(experiment, held_out_trials=10, baselines="none")
    return partial(found.report, "report")


def _compare_curricula(trials: int) -> Work:
    experiment = _load(_write(2))
    compare = partial(jaxcur.compare_curricula, experiment, ["river-1"], baselines="none,teacher")
    compare(trials=2)  # Compiles.
    return partial(compare, trials=trials)


def _score(curriculum: Sequence[str], trial: int = 0) -> float:
    """A value that rises with a curriculum's length, with noise, and costs almost nothing."""
    return len(curriculum) + zlib.crc32(f"{curriculum}{trial}".encode()) / 2**32


def _names(count: int) -> list[str]:
    return [f"river-{n}" for n in range(count)]


def _papers_searches(tasks: int) -> Work:
    searches = jaxcur.greedy_search, jaxcur.depth_search, partial(jaxcur.parallel_search, width=50)

    def evaluate(curricula: Iterable[Curriculum]) -> list[float]:
        return list(map(_score, curricula))

    return lambda: [search(evaluate, _names(tasks), 5) for search in searches]


def _ask_and_tell(algorithm: str, trials: int) -> Work:
    """Asks for about `trials` trials one at a time, and then goes on from the saved state."""
    limit = {"step_budget": trials} if algorithm == "auto" else {"budget": trials // 10}
    start = partial(jaxcur.AskTell, _names(30), algorithm, max_length=4, state="state", **limit)

    def work() -> None:
        search = start()
        while not search.done:
            (request,) = search.ask(1)
            search.tell(request, _score(*request), steps=1)
        start().result()

    jaxcur.AskTell(_names(2), algorithm).run(_score)  # Imports the search.
    # One collection of the benchmark's own imports takes longer than the usual size does.
    gc.freeze()
    return work


def _check_domain(steps: int) -> Work:
    jaxcur.check_domain(ferry.river(5, 0.01), steps=1)
    return partial(jaxcur.check_domain, ferry.river(9, 0.02), steps=steps)


class _Drifter:
    """A learner of one's own that learns nothing, so that only the check takes time."""

    def start(self, task: jaxcur.Task, rng: np.random.Generator) -> float:
        return 0.0

    def carry(self, agent: float, task: jaxcur.Task) -> float:
        return agent

    def train(
        self, agent: float, task: jaxcur.Task, rng: np.random.Generator, evaluation: Any
    ) -> tuple[float, jaxcur.Curve]:
        phases = evaluation and np.zeros(evaluation.phases(task.episodes))
        return agent, jaxcur.Curve(rng.random(task.episodes), np.ones(task.episodes, int), phases)


def _check_learner(tasks: int) -> Work:
    return partial(jaxcur.check_learner, _Drifter(), _load(_write(tasks - 1)).tasks)


TITLE = "Searching"
CASES = [
    Case("jaxcur search", "episodes", 200, _search_command, _bare_search),
    Case("jaxcur exhaust", "curricula", 50, _exhaust_command, _bare_exhaust),
    Case("jaxcur reproduce", "curricula", 20, _reproduce_command),
    Case("jaxcur evaluate", "episodes", 500, _evaluate_command),
    Case("jaxcur calibrate", "episodes", 100, _calibrate_command),
    Case("jaxcur check", "tasks", 1, _check_command),
    Case("jaxcur compare", "curricula", 100, _compare_command),
    Case("jaxcur export, a store", "curricula", 200, partial(_store_command, "export", "all.csv")),
    Case("jaxcur repair", "curricula", 200, partial(_store_command, "repair", "new.db")),
    Case("Evaluator, no store", "curricula", 50, _evaluate, _bare_evaluate),
    Case("Evaluator, a store, load_table", "curricula", 50, _evaluate_with_store),
    Case("load_experiment, opening a store", "tasks", 20, _open_evaluator),
    Case("find_curriculum, auto", "steps", 100_000, _find_by_steps),
    Case("A search's report", "curricula", 20, _report),
    Case("compare_curricula", "trials", 30, _compare_curricula),
    Case("greedy_search, depth_search, parallel_search", "tasks", 100, _papers_searches),
    Case("AskTell, parallel", "trials", 1000, partial(_ask_and_tell, "parallel")),
    Case("AskTell, auto", "trials", 200, partial(_ask_and_tell, "auto")),
    Case("check_domain", "steps", 20, _check_domain),
    Case("check_learner", "tasks", 20, _check_learner),
]
