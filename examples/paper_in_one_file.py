"""Foglino and Leonetti's framework for task sequencing, in one file.

A curriculum is a sequence of source tasks. An agent learns each of them in turn, and then the final
task. The curriculum's value is a metric of how well that last task went, so finding a curriculum is
a search over sequences. Only that search comes from jaxcur. The rest is written out here for one
agent, and `jax.vmap` makes it train all the trials of all of a round's candidates in one call.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxcur

# A is the start, T the treasure, P a pit and # a wall. One shape lets `vmap` batch the maps.
# The final task is too hard to master in `EPISODES`, so its regret mostly counts falls into pits.
MAPS = {
    "open": "......T ....... ....... ....... ....... ....... A......",
    "near": "......T ..P.... A...... .#####. ......P ...P... .......",
    "midway": "......T ..P.... ....... .#####. A.....P ...P... .......",
    "mirrored": "T...... ....P.. ....... .#####. P...... ...P... ......A",
    "final": "......T ..P.... ....... .#####. ......P ...P... ....A..",
}
NAMES = list(MAPS)
SOURCES, FINAL = NAMES[:-1], NAMES[-1]
SIDE = 7
MOVES = jnp.array([[-1, 0], [1, 0], [0, 1], [0, -1]])  # North, south, east and west.
BEST_RETURN = 185  # In the final task: 15 steps at -1, and one onto the treasure.

ALPHA, GAMMA, LAMBDA, EPSILON = 0.1, 0.999, 0.9, 0.1
TILINGS, TILES = 4, 4  # Each tiling cuts the range of each variable into `TILES` parts.
WEIGHTS_SHAPE = (len(MOVES), TILINGS, TILES + 1, TILES + 1)  # A shifted tiling needs one more.
EPISODES, MAX_STEPS = 40, 50  # In each task, and in each episode.
TRIALS, MAX_LENGTH = 32, 3


class Task(NamedTuple):
    cells: Array  # [SIDE, SIDE] character codes
    start: Array  # [2] a row and a column
    treasure: Array  # [2]


def parse(rows: str) -> Task:
    cells = np.array([[ord(cell) for cell in row] for row in rows.split()])
    start, treasure = (np.argwhere(cells == ord(mark))[0] for mark in "AT")
    return Task(jnp.array(cells), jnp.array(start), jnp.array(treasure))


def step(task: Task, position: Array, action: Array) -> tuple[Array, Array, Array]:
    """Returns the next position, the reward, and whether the episode has ended."""
    ahead = jnp.clip(position + MOVES[action], 0, SIDE - 1)
    position = jnp.where(task.cells[*ahead] == ord("#"), position, ahead)
    won, fell = task.cells[*position] == ord("T"), task.cells[*position] == ord("P")
    return position, jnp.select([won, fell], [200.0, -2500.0], -1.0), won | fell


def features(task: Task, position: Array) -> Array:
    """Returns φ(s), [TILINGS, TILES + 1, TILES + 1], with a 1 at the active tile of each tiling.

    The agent sees only where the treasure is from its own position, so φ means the same in any map.
    """
    offset = task.treasure - position
    normalized = 0.99 * (offset + SIDE - 1) / (2 * (SIDE - 1))
    shifts = jnp.arange(TILINGS) / TILINGS
    tiles = jnp.floor(TILES * normalized[:, None] - shifts[None, :]).astype(int) + 1
    rows, columns = jax.nn.one_hot(tiles, TILES + 1)
    return rows[:, :, None] * columns[:, None, :]


def action_values(weights: Array, phi: Array) -> Array:
    """Returns q(s, a) = θᵀφ(s, a) for each action."""
    return (weights * phi[None]).sum(axis=(1, 2, 3))


def epsilon_greedy(key: Array, values: Array, epsilon: Array) -> Array:
    """Takes any action with probability ε, and otherwise one of the best."""
    best = values == values.max()
    probabilities = epsilon / len(values) + (1 - epsilon) * best / best.sum()
    return jax.random.choice(key, len(values), p=probabilities)


class Episode(NamedTuple):
    """All that changes during an episode."""

    weights: Array  # θ
    traces: Array  # z, with one entry for each weight
    position: Array
    action: Array
    total_reward: Array | float = 0.0
    time: Array | int = 0
    has_ended: Array | bool = False


def learn_episode(task: Task, weights: Array, key: Array, epsilon: Array) -> tuple[Array, Array]:
    """Runs Sarsa(λ) with accumulating traces. Returns the new weights and the episode's return."""

    def choose(weights: Array, position: Array, time: Array | int) -> tuple[Array, Array]:
        values = action_values(weights, features(task, position))
        action = epsilon_greedy(jax.random.fold_in(key, time), values, epsilon)
        return action, values[action]

    def learn_step(now: Episode) -> Episode:
        position, reward, has_ended = step(task, now.position, now.action)
        action, next_value = choose(now.weights, position, now.time + 1)

        phi = features(task, now.position)
        value = action_values(now.weights, phi)[now.action]
        delta = reward + GAMMA * jnp.where(has_ended, 0.0, next_value) - value
        traces = (GAMMA * LAMBDA * now.traces).at[now.action].add(phi)
        weights = now.weights + ALPHA / TILINGS * delta * traces

        total_reward = now.total_reward + reward
        return Episode(weights, traces, position, action, total_reward, now.time + 1, has_ended)

    action, _ = choose(weights, task.start, 0)
    first = Episode(weights, jnp.zeros_like(weights), task.start, action)
    last = lax.while_loop(lambda now: ~now.has_ended & (now.time < MAX_STEPS), learn_step, first)
    return last.weights, jnp.asarray(last.total_reward)


def learn_task(task: Task, weights: Array, key: Array) -> tuple[Array, Array]:
    """Returns the new weights and each episode's return. ε falls to 0 over the last quarter."""
    episodes_left = jnp.arange(EPISODES)[::-1]
    epsilons = EPSILON * jnp.minimum(1, episodes_left / (EPISODES / 4))
    schedule = jax.random.split(key, EPISODES), epsilons
    return lax.scan(lambda weights, x: learn_episode(task, weights, *x), weights, schedule)


def learn_curriculum(task_numbers: Array, key: Array) -> Array:
    """Trains a new agent on each task in turn, and returns its returns in the last, [EPISODES].

    In the paper, each task adds a layer of weights to those before it: q = θᵢᵀφᵢ + θⱼᵀφⱼ. All tasks
    here have the same features, so the layers sum to one, and to transfer is to keep the weights.
    """
    tasks = jax.tree.map(lambda *fields: jnp.stack(fields), *map(parse, MAPS.values()))

    def learn_next(weights: Array, number: Array) -> tuple[Array, Array]:
        task = jax.tree.map(lambda field: field[number], tasks)
        return learn_task(task, weights, jax.random.fold_in(key, number))

    _, returns = lax.scan(learn_next, jnp.zeros(WEIGHTS_SHAPE), task_numbers)
    return returns[-1]


@jax.jit
def learn_round(candidates: Array, keys: Array) -> Array:
    """From [candidates, tasks] numbers and [trials] keys to [candidates, trials, EPISODES]."""
    over_trials = jax.vmap(learn_curriculum, in_axes=(None, 0))
    over_candidates = jax.vmap(over_trials, in_axes=(0, None))
    return over_candidates(candidates, keys)


def final_returns(curricula: Sequence[Sequence[str]], keys: Array) -> Array:
    """Trains curricula of one length, as a round's are. Each gets the same key in a trial."""
    numbers = [[NAMES.index(name) for name in (*curriculum, FINAL)] for curriculum in curricula]
    return learn_round(jnp.array(numbers), keys)


def regret(returns: Array) -> Array:
    """The paper's -(N g - Σ G), where g is the best return. It is at most 0, and more is better."""
    return returns.sum(axis=-1) - EPISODES * BEST_RETURN


def evaluate(curricula: Sequence[Sequence[str]], keys: Array) -> list[float]:
    """Returns each curriculum's value: its metric, averaged over the trials."""
    return regret(final_returns(curricula, keys)).mean(axis=1).tolist()


def main() -> None:
    search_keys, held_out_keys = jax.random.split(jax.random.key(0), (2, TRIALS))
    found = jaxcur.greedy_search(lambda batch: evaluate(batch, search_keys), SOURCES, MAX_LENGTH)
    print("Best curriculum:", " → ".join([*found, FINAL]))

    # The best of many noisy means is too high, so the curriculum is scored again on new trials.
    (value,) = evaluate([found], held_out_keys)
    (baseline,) = evaluate([()], held_out_keys)
    print(f"Regret in held-out trials: {value:.0f}, and {baseline:.0f} without a curriculum")


if __name__ == "__main__":
    main()
