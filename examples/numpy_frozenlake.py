"""A NumPy Q-learner on Gymnasium's FrozenLake. It uses no JAX, and runs in worker processes."""

import gymnasium
import numpy as np
from absl import app, flags
from gymnasium.envs.toy_text.frozen_lake import MAPS

import jaxcur


def lake(start: tuple[int, int]) -> list[str]:
    """Returns Gymnasium's 8×8 map with another start."""
    cells = [list(row.replace("S", "F")) for row in MAPS["8x8"]]
    cells[start[0]][start[1]] = "S"
    return ["".join(row) for row in cells]


class QLearner:
    """An agent is a table of action values."""

    def start(self, task, rng):
        return np.zeros((64, 4))

    def carry(self, values, task):
        return values

    def train(self, values, task, rng, evaluation):
        env = gymnasium.make(
            "FrozenLake-v1", desc=task.domain, is_slippery=False, max_episode_steps=task.max_steps
        )
        env.reset(seed=int(rng.integers(2**31)))
        returns, actions, evaluations = [], [], []
        for episode in range(1, task.episodes + 1):
            total, steps = play(env, values, rng, learn=True)
            returns.append(total)
            actions.append(steps)
            if evaluation and (episode % evaluation.every == 0 or episode == task.episodes):
                greedy = [
                    play(env, values, rng, learn=False)[0] for _ in range(evaluation.episodes)
                ]
                evaluations.append(np.mean(greedy))
        return values, jaxcur.Curve(returns, actions, evaluations or None)


def play(env, values, rng, learn):
    (state, _), total, steps, done = env.reset(), 0.0, 0, False
    while not done:
        explore = learn and rng.random() < 0.1
        options = np.flatnonzero(explore | (values[state] == values[state].max()))
        action = int(rng.choice(options) if learn else options[0])
        after, reward, terminated, truncated, _ = env.step(action)
        if learn:
            target = reward + (0 if terminated else 0.95 * values[after].max())
            values[state, action] += 0.5 * (target - values[state, action])
        state, total, steps, done = after, total + reward, steps + 1, terminated or truncated
    return total, steps


def main(argv):
    starts = {
        "near": (5, 7),
        "halfway": (2, 6),
        "top": (0, 3),
        "corner": (7, 0),
        "standard": (0, 0),
    }
    experiment = jaxcur.Experiment(
        [
            jaxcur.Task(name, lake(start), episodes=60, max_steps=60)
            for name, start in starts.items()
        ],
        final="standard",
        max_length=3,
        trials=flags.FLAGS.trials,
        # The ice is not slippery, so one greedy episode says as much as many.
        metrics={"regret_target": 1, "regret_floor": 0, "evaluation_episodes": 1},
        learner=jaxcur.PythonLearner(QLearner()),
    )
    found = jaxcur.find_curriculum(
        experiment, "regret", "depth", held_out_trials=3 * experiment.trials
    )
    print("Best curriculum:", found.curriculum)
    print(f"Held-out trials: {found.held_out.value:.3f}, and {found.held_out.baseline:.3f} without")


if __name__ == "__main__":
    flags.DEFINE_integer("trials", 10, "Trials of each curriculum.")
    app.run(main)
