"""Compiles the accelerator's loops for an H100 that is not there, and counts their kernels.

It needs JAX's CUDA plugin, and JAX_PLATFORMS=cpu.
"""

import contextlib
import functools
import math
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.stages import Compiled

import jaxcur
from benchmarks import measure_ppo, measure_train
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.exploration import simulator
from jaxcur.learners.ppo import learner as ppo_learner
from jaxcur.learners.ppo import session as ppo_session
from jaxcur.learners.ppo.learner import ACCELERATOR_WIDTH
from jaxcur.learners.ppo.rollout import UNROLLED_STEPS
from jaxcur.learners.ppo.session import CompiledLoop
from jaxcur.learners.sarsa import learner as sarsa_learner
from jaxcur.learners.sarsa import resumable, vmapped_batching
from jaxcur.learners.sarsa.settings import LoopSpec
from jaxcur.learners.sarsa.vmapped_batching import StackedTasks
from jaxcur.learners.sarsa.vmapped_loop import STEPS_BETWEEN_CHECKS
from jaxcur.search.planning import Planner
from jaxcur.search.studies.held_out import on_held_out_trials
from jaxcur.search.studies.paper_study import run_study
from jaxcur.tasks.buffer import TaskBuffer
from jaxcur.text import TextTable
from jaxcur.training import resolved_settings
from jaxcur.training.resolved_settings import with_settings
from jaxcur.training.settings import LoopSettings, for_training
from jaxcur.training.team import Team
from jaxcur.xla import device
from jaxcur.xla.arrays import Tree
from jaxcur.xla.dynamic_batching import Batched

SARSA_AGENTS = 4096
_SXM5 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 10**9,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
_LAUNCHES = {"fusion", "custom-call", "copy"}
_LAUNCHES_FOR_A_CHECK = 2  # A loop's condition is a reduction, and a copy to the host.
_INSTRUCTION = re.compile(r" ([a-z-]+)\(")


class Loop(NamedTuple):
    """A computation's launches. Both branches of a condition count, as under `vmap` both run."""

    trips: int | None  # None where they depend on the data.
    own: list[str]
    inner: list["Loop"]

    @property
    def kernels(self) -> int:
        """For one trip, with one trip of each inner loop whose count is unknown."""
        return len(self.own) + sum((loop.trips or 1) * loop.kernels for loop in self.inner)

    def all(self) -> Iterator["Loop"]:
        yield self
        for loop in self.inner:
            yield from loop.all()

    def step(self, trips: int) -> "Loop":
        """Returns the largest loop of so many trips, but not one that has a longer loop inside."""
        loops = (x for x in self.all() if x.trips == trips)
        flat = (x for x in loops if all((inner.trips or 0) <= trips for inner in x.all()))
        return max(flat, key=lambda loop: loop.kernels)


class Counts(NamedTuple):
    step: float
    copies: float  # Among those.
    update: int | None
    compiler_bytes: int
    estimated_bytes: int | None


def parse(text: str) -> Loop:
    """Takes optimized HLO."""
    lines: dict[str, list[str]] = {}
    for block in text.split("\n\n"):
        head, *body = block.strip().splitlines() or [""]
        lines["ENTRY" if head.startswith("ENTRY") else head.partition(" ")[0]] = body

    def loop(name: str, trips: int | None) -> Loop:
        own, inner = [], []
        for line in lines[name]:
            kind = found[1] if (found := _INSTRUCTION.search(line)) else ""
            if kind in _LAUNCHES:
                own.append(kind)
            elif kind in ("while", "conditional", "call"):
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
                called = re.search(r"(?:body|to_apply|branch_computations)=(\{.*?\}|\S+)", line)
                names = re.findall(r"%[\w.-]+", called[1] if called else "")
                inner += [loop(each, known and int(known[1])) for each in names]
        return Loop(trips, own, inner)

    return loop("ENTRY", 1)


@functools.cache
def _card() -> jax.sharding.Sharding:
    jax.devices()  # This loads the plugins.
    sizes = " ".join(f"{key}: {value}" for key, value in _SXM5.items())
    config = (
        'platform_name: "CUDA" device_description_str: "H100" dnn_version_info { major: 9 } '
        f"gpu_device_info {{ cuda_compute_capability {{ major: 9 }} {sizes} }}"
    )
    cards = topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(cards.devices[0])


def compiled(function: Callable[..., Tree], *arguments: Tree) -> Compiled:
    def placed(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(np.shape(leaf), leaf.dtype, sharding=_card())

    with mock.patch.object(device, "is_accelerator", return_value=True):
        return jax.jit(function).lower(*jax.tree.map(placed, arguments)).compile()


def _counts(whole: Loop, step: Loop, steps: int, program: Compiled, estimate: int | None) -> Counts:
    """Takes the loop that acts, and the steps in each of its trips."""
    memory = program.memory_analysis()
    assert memory
    held = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    copies = sum(loop.own.count("copy") for loop in step.all())
    update = max(loop.kernels for loop in whole.inner)
    return Counts(step.kernels / steps, copies / steps, update, held, estimate)


def _ppo_counts(program: Compiled, unrolled: int, estimate: int | None) -> Counts:
    whole = parse(program.as_text() or "")
    step = whole.step(measure_ppo.SETTINGS.horizon // unrolled)
    return _counts(whole, step, unrolled, program, estimate)


def _stacked(tree: Tree, count: int) -> Tree:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), tree)


def ppo_program(agent: dict[str, Any], records: bool) -> tuple[Compiled, int]:
    """Also returns the estimate of its memory."""
    task = jaxcur.Task("task", jaxcur.MiniGrid.create(measure_ppo.ENV), steps=1024)
    learner, seed = jaxcur.PPO([task], agent, batch_size=ACCELERATOR_WIDTH), np.uint32([0, 0])
    algorithm, env = learner.algorithm, learner.env((task,), False)
    state = jax.eval_shape(algorithm.begin, env, algorithm.new_weights(seed), seed)
    rows = _stacked(
        (None, state, seed, np.int32([0, 1, 1]), TaskBuffer.listing(np.float32([1]))),
        ACCELERATOR_WIDTH,
    )
    estimate = (
        sum(learner.resources.memory_needs([task], 1024).values()) + task.domain.level_bytes()
    )
    return compiled(
        CompiledLoop(algorithm, ACCELERATOR_WIDTH).batched(algorithm.train, records).compiled,
        env,
        rows,
    ), estimate


def ppo(agent: dict[str, Any], records: bool = False) -> Counts:
    program, estimate = ppo_program(agent, records)
    return _ppo_counts(program, UNROLLED_STEPS, estimate)


@contextlib.contextmanager
def _ppo_as_on_a_card() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module in (resolved_settings, ppo_learner):
            stack.enter_context(mock.patch.object(module, "is_accelerator", return_value=True))
        yield


def _team(source: str, teacher: str, **overrides: Any) -> Team:
    """As `jaxcur train` would make it on a card. Its first state is made on the CPU."""
    with _ppo_as_on_a_card():
        experiment = jaxcur.load_experiment(source, overrides=overrides, total_steps=10**8)
        sizes = resolved_settings.defaults_for(experiment := for_training(experiment))
        return Team(*with_settings(experiment, LoopSettings(), sizes), teacher, 0)


def training(source: str, width: int, **overrides: Any) -> Counts:
    session = vars(_team(source, "auto", **overrides).first.session)
    algorithm = session["_algorithm"]
    (buffer,) = session["start"].buffers
    (agent,) = session["_agents"]
    row = None, agent.training, np.uint32([0, 0]), np.int32([0, 1, 1]), buffer
    rows = _stacked(jax.eval_shape(lambda: row), width)
    function = session["_loop"].batched(algorithm.train, True).compiled
    whole = parse((program := compiled(function, session["_env"], rows)).as_text() or "")
    trips = algorithm.settings.horizon // UNROLLED_STEPS
    step = max((loop for loop in whole.all() if loop.trips == trips), key=lambda x: x.kernels)
    return _counts(whole, step, UNROLLED_STEPS, program, None)


def exploring(module: ModuleType, name: str, steps: int | None) -> Counts:
    """Takes a function whose first argument is static, and its loop's trips if they are fixed."""
    real = getattr(module, name)
    with mock.patch.object(module, name, _catch), _ppo_as_on_a_card():
        team = _team("Empty-5x5", "explore")
        exploration, agent = team.exploration, team.first.session
        try:
            exploration.explore(agent, 0, 8192, 10**6)
            exploration.imitate(agent)
        except _Caught as caught:
            algorithm, *arguments = caught.args
    program = compiled(functools.partial(real, algorithm), *arguments)
    whole = parse(program.as_text() or "")
    step = max((loop for loop in whole.inner if loop.trips == steps), key=lambda x: x.kernels)
    return _counts(whole, step, 1, program, None)._replace(update=None)


def rejax() -> Counts:
    algorithm = measure_ppo.rejax_ppo()
    state = _stacked(jax.eval_shape(algorithm.init_state, jax.random.PRNGKey(0)), ACCELERATOR_WIDTH)

    def learn(state: Tree) -> Tree:
        return jax.lax.fori_loop(0, 2, lambda _, now: algorithm.train_iteration(now), state)

    return _ppo_counts(compiled(jax.vmap(learn), state), 1, None)


class _Caught(BaseException):
    """Carries a compiled function and its arguments out of the training that was to call it."""


def _catch(*call: Any) -> None:
    raise _Caught(*call)


def _first_call(experiment: jaxcur.Experiment) -> tuple[Any, ...]:
    real_batch, real_call = Batched._side_by_side, vmapped_batching.batched_call  # noqa: SLF001

    def side_by_side(batched: Batched, common: Tree, rows: Sequence[Tree]) -> Tree:
        if isinstance(rows[0][-1], resumable.AdvanceArgs):
            _catch(batched.compiled, common, _stacked(rows[0], len(rows)))
        return real_batch(batched, common, rows)

    def call(spec: LoopSpec, *arguments: Tree) -> None:
        _catch(functools.partial(real_call, spec), *arguments)

    with (
        mock.patch.object(Batched, "_side_by_side", side_by_side),
        mock.patch.object(vmapped_batching, "batched_call", call),
    ):
        try:
            jaxcur.Evaluator(experiment, workers=1).evaluate([[]])
        except _Caught as caught:
            return caught.args
    raise RuntimeError("nothing was trained")


def _vmapped(base: jaxcur.Experiment, engine: str = "auto") -> jaxcur.Experiment:
    learner = jaxcur.Sarsa(base.tasks, base.agent, engine=engine, vmapped=True)
    learner.job_size = sarsa_learner.JOB_ON_A_CARD
    return base.replace(learner=learner)


def sarsa(engine: str, in_steps: bool) -> Counts:
    """A step's count includes its share of the fold, and of starting the next episode."""
    # In steps, a single run is padded to four.
    base = jaxcur.load_experiment("gridworld-12", trials=SARSA_AGENTS // (4 if in_steps else 1))
    tasks = [task.in_steps(1000) if in_steps else task for task in base.tasks]
    experiment = _vmapped(base.replace(tasks=tasks), engine)
    learner, final = experiment.active_learner, tasks[-1]
    program = compiled(*_first_call(experiment))
    whole = parse(program.as_text() or "")
    loop = max(whole.inner, key=lambda each: each.kernels)
    if in_steps:
        each, steps = sum(learner.resources.memory_needs([final], 1000).values()), final.max_steps
    else:
        plan = Planner(experiment).plan(final.name)
        task_set = learner._task_set  # noqa: SLF001
        lesson = task_set.lesson(plan.whole_stage(), vmapped=True)
        layers = [task_set.layer(final.name)]
        each = vmapped_batching.bytes_for_an_agent(lesson, layers, SARSA_AGENTS)
        steps = STEPS_BETWEEN_CHECKS
    return _counts(whole, loop, steps, program, SARSA_AGENTS * each)._replace(update=None)


class _LaunchCounter:
    """Stands in for Sarsa(λ)'s batched call. It trains nothing, and counts what a card would do.

    Every episode is taken to last until its time limit, so the counts are upper bounds.
    """

    def __init__(self) -> None:
        self._real, self._programs = vmapped_batching.batched_call, dict[Hashable, Loop]()
        self.calls = self.steps = self.launches = 0

    def __call__(self, spec: LoopSpec, tasks: StackedTasks, agents: Tree) -> Tree:
        function = functools.partial(self._real, spec)
        key = spec, *(leaf.shape for leaf in jax.tree.leaves((tasks, agents)))
        if key not in self._programs:
            self._programs[key] = parse(compiled(function, tasks, agents).as_text() or "")
        episodes = tasks.schedules.episodes.astype(int)
        episodes += spec.evaluation.phases(episodes) if spec.evaluation else 0
        bursts = (episodes * np.ceil(tasks.max_steps / spec.fold_period)).max()
        checks = math.ceil(bursts / math.ceil(STEPS_BETWEEN_CHECKS / spec.fold_period))
        whole = self._programs[key]
        (loop,) = whole.inner
        self.calls += 1
        self.steps += int(bursts) * spec.fold_period
        self.launches += len(whole.own) + checks * (loop.kernels + _LAUNCHES_FOR_A_CHECK)
        shapes = jax.eval_shape(function, tasks, agents)
        return jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)

    def take(self) -> list[int]:
        """Returns the calls, the steps in a row and the launches since it was last asked."""
        counts = [self.calls, self.steps, self.launches]
        self.calls = self.steps = self.launches = 0
        return counts


def launches() -> TextTable:
    counter, counts = _LaunchCounter(), {}
    for name in PAPER_SIZED:
        base = jaxcur.load_experiment(name, transfer="subset")
        with jaxcur.Evaluator(base) as evaluator:
            choices = run_study(evaluator, held_out_trials=2).choices
        picks = {pick.curriculum for metric in choices.values() for pick in metric.values()}
        with (
            mock.patch.object(vmapped_batching, "batched_call", counter),
            mock.patch.object(device, "is_accelerator", return_value=True),
            jaxcur.Evaluator(_vmapped(base), workers=1) as evaluator,
            warnings.catch_warnings(action="ignore"),  # All the made-up returns tie.
        ):
            jaxcur.exhaust(evaluator)
            counts[name] = counter.take()
            on_held_out_trials(evaluator, 100).evaluate(sorted(picks))
            counts[name].append(counter.take()[-1])
    counts["All"] = np.sum(list(counts.values()), axis=0).tolist()
    rows = [[name, *(f"{count:,}" for count in own)] for name, own in counts.items()]
    title = "Upper bounds for Tables I and II under subset, compiled for an H100 and not run"
    header = ["Experiment", "Calls", "Steps in a row", "Kernel launches"]
    return TextTable(title, [*header, "Further launches for the held-out trials"], rows)


def table() -> TextTable:
    def megabytes(count: int | None) -> str:
        return f"{count / 1e6:,.0f}" if count else ""

    cases = {
        "PPO": functools.partial(ppo, {}),
        "PPO, recording episodes for a teacher": functools.partial(ppo, {}, True),
        "PPO with separate networks": functools.partial(ppo, {"shared": False}),
        "PPO with a memory of 64": functools.partial(ppo, {"memory": 64}),
        "rejax on xminigrid": rejax,
        "PPO on gymnax's Acrobot, with 12 Spreads": functools.partial(
            training, "gymnax/Acrobot-v1", ACCELERATOR_WIDTH, vary=measure_train.ACROBOT_SPREADS
        ),
        "One agent on Brax's hopper (spring), in 2,048 environments": functools.partial(
            training, "brax/hopper", 1, backend="spring"
        ),
        "One explorer on Empty-5x5": functools.partial(exploring, simulator, "_explore", 16),
        "Its imitation, for a minibatch": functools.partial(
            exploring, ppo_session, "imitate", None
        ),
    }
    for engine, label in [("auto", "tabulated"), ("direct", "direct")]:
        for unit in ("episodes", "steps"):
            cases[f"Sarsa(λ), {label}, in {unit}"] = functools.partial(
                sarsa, engine, unit == "steps"
            )
    rows = []
    for label, case in cases.items():
        step, copies, update, *sizes = case()
        kernels = f"{step:.3g}", f"{copies:.3g}", f"{update:,}" if update else ""
        rows.append([label, *kernels, *map(megabytes, sizes)])
    title = (
        "Kernels and memory, compiled for an H100 and not run. Unless a row says otherwise, "
        f"{ACCELERATOR_WIDTH} agents of PPO on DoorKey-8x8, or {SARSA_AGENTS:,} of Sarsa(λ) on "
        "gridworld-12"
    )
    header = ["Loop", "Kernels a step", "Of which copies", "Kernels an update"]
    return TextTable(title, [*header, "The compiler's MB", "Our estimate"], rows)
