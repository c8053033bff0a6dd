"""A neural Q-learner in JAX that carries its weights through CartPoles of several lengths."""

import jax
import jax.numpy as jnp
from absl import app, flags, logging

import jaxcur

SCALE = jnp.array([2.4, 2.0, 0.2, 2.0])
GAMMA, RATE, EPSILON, MEMORY, BATCH = 0.95, 0.01, 0.1, 1000, 16


def q_values(weights, observations):
    hidden, output = weights
    return jnp.tanh(observations / SCALE @ hidden[1:] + hidden[0]) @ output[1:] + output[0]


def loss(weights, batch):
    before, action, after, fell = batch
    chosen = q_values(weights, before)[jnp.arange(BATCH), action]
    # Learning from -1 for a fall keeps values small. The task's own rewards are what is reported.
    target = jnp.where(fell, -1, GAMMA * q_values(weights, after).max(axis=1))
    return jnp.sum((chosen - jax.lax.stop_gradient(target)) ** 2) / 2


class NeuralQ:
    """Written for one agent, which is its weights. jaxcur batches it over curricula and trials."""

    def start(self, task, key):
        return jax.random.normal(key, (5, 32)) / 2, jnp.zeros((33, 2))

    def carry(self, weights, task):
        return weights

    def train(self, weights, task, key, evaluation):
        domain = task.domain

        def step(carry):
            weights, memory, count, key, state, _, total, steps = carry
            key, explore, pick, move, replay = jax.random.split(key, 5)
            greedy = q_values(weights, domain.observe(state)).argmax()
            random = jax.random.randint(pick, (), 0, 2)
            action = jnp.where(jax.random.uniform(explore) < EPSILON, random, greedy)
            after, reward, fell = domain.step(move, state, action)
            seen = domain.observe(state), action, domain.observe(after), fell
            memory = [m.at[count % MEMORY].set(x) for m, x in zip(memory, seen, strict=True)]
            rows = jax.random.randint(replay, (BATCH,), 0, jnp.minimum(count + 1, MEMORY))
            slopes = jax.grad(loss)(weights, [m[rows] for m in memory])
            weights = jax.tree.map(lambda w, slope: w - RATE * slope, weights, slopes)
            return weights, memory, count + 1, key, after, fell, total + reward, steps + 1

        def episode(learned, key):
            first, rest = jax.random.split(key)
            start = *learned, rest, domain.reset(first), False, 0.0, 0
            end = jax.lax.while_loop(lambda c: ~c[5] & (c[7] < task.max_steps), step, start)
            return end[:3], end[6:]

        states = jnp.zeros((MEMORY, 4))
        memory = [states, jnp.zeros(MEMORY, int), states, jnp.zeros(MEMORY, bool)]
        keys = jax.random.split(key, task.episodes)
        (weights, _, _), (returns, actions) = jax.lax.scan(episode, (weights, memory, 0), keys)
        # Regret and jumpstart need no evaluation phases, so the curve has none.
        return weights, jaxcur.Curve(returns, actions)


def pole(length):
    # gymnax does not derive the second parameter from the first.
    domain = jaxcur.Gymnax.create("CartPole-v1", length=length)
    return jaxcur.Task(f"pole-{length}", domain, episodes=flags.FLAGS.episodes, max_steps=100)


def main(argv):
    logging.set_verbosity(logging.WARNING)
    experiment = jaxcur.Experiment(
        [pole(length) for length in (2.0, 1.0, 0.5, 0.25)],
        final="pole-0.25",
        max_length=2,
        trials=flags.FLAGS.trials,
        metrics={"regret_target": 100, "regret_floor": 0},
        learner=jaxcur.JaxLearner(NeuralQ(), batch_size=10),
    )
    found = jaxcur.find_curriculum(experiment, "regret", "greedy", held_out_trials=30)
    print("Best curriculum:", found.curriculum)
    print(f"Held-out trials: {found.held_out.value:.3f}, and {found.held_out.baseline:.3f} without")


if __name__ == "__main__":
    flags.DEFINE_integer("trials", 10, "Trials of each curriculum.")
    flags.DEFINE_integer("episodes", 60, "Episodes in each task.")
    app.run(main)
