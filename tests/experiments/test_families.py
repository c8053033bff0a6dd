"""A final task's `easier` table, in each domain."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.minigrid import original
from jaxcur.envs.minigrid.domain import easier_variants


def family_file(tmp_path, domain, keys, easier, more=""):
    path = tmp_path / "family.toml"
    head = (
        f'domain = "{domain}"\nfinal = "end"\ntotal_steps = 4096\nagent = '
        f'{{ kind = "ppo" }}\n{more}'
    )
    path.write_text(f'{head}\n[[tasks]]\nname = "end"\n{keys}\n[tasks.easier]\n{easier}\n')
    return path


@pytest.fixture
def load(tmp_path):
    return lambda *parts: jaxcur.load_experiment(family_file(tmp_path, *parts))


def groups(experiment):
    return len(experiment.active_learner.env(experiment.family.tasks, False).groups)


def test_minigrid_with_the_contracts_example(load):
    easier = 'num_rows = [1, 2]\ndoors = ["open", "unlocked"]\nkey_in_hand = [true]'
    experiment = load("minigrid", 'env = "KeyCorridorS3R3"\nlevels = 10', easier)
    family, tasks = experiment.family.family, experiment.family.tasks
    assert (family.shape, len(tasks), groups(experiment)) == ((3, 3, 2), 18, 1)
    assert family.final == {"num_rows": 3, "doors": None, "key_in_hand": False}
    assert tasks[0].name == "num_rows=1 doors=open key_in_hand=true"
    assert (tasks[0].domain.original().num_rows, tasks[0].steps, experiment.longest) == (1, 820, 2)


def test_keys_that_move_together_and_variants_without_levels(load):
    rooms = "rooms = [{ minNumRooms = 2, maxNumRooms = 2 }, { minNumRooms = 3, maxNumRooms = 3 }]"
    tasks = load(
        "minigrid", 'env = "MultiRoom-N6-v0"', rooms, "metrics = { threshold = 0.5 }"
    ).family.tasks
    assert [task.domain.original().maxNumRooms for task in tasks] == [2, 3, 6]
    family = load("minigrid", 'env = "DoorKey-6x6"', "size = [3, 5]").family
    assert [task.name for task in family.tasks] == ["size=5", "end"] and "size=3" in family.note


@pytest.mark.parametrize(
    "level", ["BlockedUnlockPickup", "ObstructedMaze-1Dlhb", "Unlock", "LockedRoom"]
)
def test_an_id_is_an_experiment_whose_levels_are_the_originals(level):
    tasks = jaxcur.load_experiment(level).family.tasks
    assert len(tasks) > 5
    for domain in (task.domain for task in tasks):
        ours = original.with_simplifications(domain.pool(range(8)).levels(), domain.simplifications)
        np.testing.assert_equal(jax.tree.leaves(ours), jax.tree.leaves(domain.sample))


@pytest.mark.parametrize(
    ("level", "keys", "smaller"),
    [
        ("1Dlhb-v0", {}, []),
        ("2Dl-v0", {}, ["1Dl-v0"]),
        ("2Dlh-v0", {}, ["1Dlh-v0"]),
        ("1Q-v0", {}, ["1Dlhb-v0", "2Dlhb-v0"]),
        ("2Q-v1", {"blocked": False}, ["1Dlh-v0", "2Dlhb-v1"]),
        ("Full-v1", {}, ["1Dlhb-v0", "2Dlhb-v1", "2Q-v1"]),
    ],
)
def test_a_large_obstructed_maze_starts_from_the_smaller_ones(level, keys, smaller):
    easier = easier_variants(jaxcur.MiniGrid.create(f"ObstructedMaze-{level}", **keys))
    assert easier.get("env", []) == [f"MiniGrid-ObstructedMaze-{name}" for name in smaller]


def test_an_obstructed_maze_with_a_layout_of_its_own_keeps_it():
    level = jaxcur.MiniGrid.create("ObstructedMaze-2Dl-v0", num_quarters=2)
    task = jaxcur.Task("end", level, easier=easier_variants(level))
    tasks = jaxcur.Experiment([task], "end", total_steps=4096, agent={"kind": "ppo"}).family.tasks
    assert {task.domain.env for task in tasks} == {level.env}
    assert {task.domain.own_value("num_quarters") for task in tasks} == {1, 2}


def test_levels_are_drawn_once_and_again_if_their_file_is_damaged(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    pool, other = (jaxcur.MiniGrid.create("DoorKey-5x5", size=n, levels=9).pool() for n in (5, 6))
    expected = jax.tree.leaves(pool.levels())
    assert pool.file != other.file
    with monkeypatch.context() as patch:
        patch.setattr(original, "generate", None)
        np.testing.assert_equal(jax.tree.leaves(pool.levels()), expected)
    pool.file.write_bytes(pool.file.read_bytes()[:-9])
    np.testing.assert_equal(jax.tree.leaves(pool.levels()), expected)


def test_gymnax_with_a_range(load):
    experiment = load("gymnax", 'env = "Pendulum-v1"', "g = { from = 2.0, to = 10.0 }")
    values = experiment.family.listing.task_values(np.array([[0], [0.5], [8]]))
    assert values.parameters["g"].tolist() == [2, 2.5, 10] and len(experiment.tasks) == 1
    assert groups(experiment) == 1
    with pytest.raises(jaxcur.InputError, match="a search needs lists"):
        jaxcur.Evaluator(experiment)


def test_gymnasiums_arguments_options_and_attributes(load):
    easier = "g = [5.0]\noptions.x_init = [0.01]\nattributes.m = [0.5]"
    easiest, *_, final = load("gymnasium", 'env = "Pendulum-v1"', easier).family.tasks
    for task, expected in [(easiest, (5, 0.5, True)), (final, (10, 1, False))]:
        env = task.domain.make_env()
        upright = all(env.reset(seed=seed)[0][0] > 0.999 for seed in range(5))
        assert (env.unwrapped.g, env.unwrapped.m, upright) == expected


@dataclasses.dataclass(frozen=True)
class Street:
    """Go right `distance` times."""

    distance: int = 6
    colour: int = 0
    actions = "left", "right"
    variables = (jaxcur.Variable("left to go", 0, 20, width=0.05),)

    def reset(self, key):
        return jnp.int32(self.distance)

    def step(self, key, left, action):
        left = jnp.clip(left + 1 - 2 * action, 0, 20).astype(jnp.int32)
        return left, jnp.float32(left == 0), left == 0

    def observe(self, left):
        return jnp.float32(left)[None]


def test_a_domain_of_ones_own_from_python_and_from_a_file(load):
    task = jaxcur.Task("end", Street(), easier={"distance": range(1, 6)})
    made = jaxcur.Experiment([task], "end", total_steps=4096, agent={"kind": "ppo"})
    loaded = load(f"{__name__}:Street", "distance = 6", "distance = { from = 1, to = 6 }")
    for experiment in (made, loaded):
        assert [task.domain.distance for task in experiment.family.tasks] == [1, 2, 3, 4, 5, 6]
        assert groups(experiment) == 1
        assert experiment.replace(seed=1).sources == experiment.sources


@pytest.mark.parametrize(
    ("domain", "keys", "easier", "message"),
    [
        ("minigrid", 'env = "DoorKey-6x6"', "sise = [5]", "unexpected keyword argument 'sise'"),
        (
            "minigrid",
            'env = "DoorKey-6x6"',
            "agent_view_size = [5]",
            "changes the observation space",
        ),
        ("minigrid", 'env = "DoorKey-8x8"', "size = [8, 5]", "ends the axis"),
        ("gymnax", 'env = "Pendulum-v1"', "gravity = [1]", "gravity"),
        (
            "gymnax",
            'env = "Pendulum-v1"',
            "g = { from = 1.0, to = 9.0 }",
            "ends at the final task's",
        ),
        ("gymnax", 'env = "Pendulum-v1"', "g = 3", "should be a list"),
        ("gymnasium", 'env = "CartPole-v1"', "attributes.lenght = [1]", "lenght"),
        (
            "gymnasium",
            'env = "FrozenLake8x8-v1"\nwrappers = ["gymnasium.wrappers:FlattenObservation"]',
            'map_name = ["4x4"]',
            "observation space",
        ),
        (
            "mountaincar",
            "",
            f"max_steps = {list(range(1, 31))}\nboth = {[{'power': n} for n in range(30)]}".replace(
                "':", "' ="
            ),
            "over the limit",
        ),
        ("mountaincar", "", "Goal = [0.1]", "MountainCar .*did you mean 'goal'"),
    ],
)
def test_a_bad_axis_is_refused(load, domain, keys, easier, message):
    with pytest.raises(jaxcur.InputError, match=message):
        load(domain, keys, easier)


def test_an_axis_that_seems_to_be_hardest_first_gets_a_warning(load):
    with pytest.warns(jaxcur.ResultWarning, match="hardest first"):
        load("mountaincar", "", "goal = [0.3, 0.1, -0.2]")


def test_make_may_take_the_time_limit():
    def make(max_steps):
        return jaxcur.Gymnax.create("CartPole-v1", max_steps_in_episode=max_steps)

    task = jaxcur.Task("t", make(50), steps=9, easier={"max_steps": [10]}, make=make)
    tasks = jaxcur.Experiment([task], "t").tasks
    assert [(each.max_steps, each.domain.time_limit) for each in tasks] == [(10, 10), (50, 50)]


def test_maps_may_differ_in_size(load):
    tasks = load("gymnasium", 'env = "FrozenLake8x8-v1"', 'map_name = ["4x4"]').family.tasks
    assert [task.domain.variables[0].categories for task in tasks] == [4, 8]


@pytest.mark.parametrize(
    "parts",
    [
        ("minigrid", 'env = "Empty-5x5"', 'doors = ["open"]'),
        ("gymnasium", 'env = "CartPole-v1"', "options.nothing = [1]"),
        (f"{__name__}:Street", "", "colour = [1]"),
    ],
)
def test_an_axis_without_effect_gets_a_warning(load, parts):
    with pytest.warns(jaxcur.ResultWarning, match="has no effect"):
        load(*parts)


def test_init_and_check_know_families(command, tmp_path):
    path = tmp_path / "family.toml"
    assert command("init", "--family", path)[0] == 0
    path.write_text(path.read_text().replace("[0.003, 0.002]", "{ from = 0.003, to = 0.001 }"))
    status, output, _ = command("check", path)
    assert (
        status == 0 and "power: 0.003 to 0.001" in output and "goal: -0.2, 0.1, 0.3, 0.5" in output
    )
    assert "for `jaxcur train` alone" in output


def test_any_level_can_start_nearer_its_goal():
    from jaxcur.envs.minigrid.rules import fewest_steps

    def steps(**simplifications):
        return fewest_steps(
            jaxcur.MiniGrid.create("FourRooms", levels=50, **simplifications).training.pool
        )

    usual, near = steps(), steps(start_within=2)
    assert near.max() <= 5 < usual.mean() and (steps(start_within=99) == usual).all()
