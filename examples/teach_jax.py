"""A teacher in a compiled JAX loop: REINFORCE on gymnax's DeepSea, from ever higher starts."""

import gymnax
import jax
import jax.numpy as jnp

import jaxcur

SIZE, ENVS, UPDATES = 64, 32, 4  # The teacher is updated after so many updates of the agent.
FAMILY = jaxcur.Family({"height": range(1, SIZE + 1)})
HEIGHTS = jnp.asarray(FAMILY.columns()["height"])
env, params = gymnax.make("DeepSea-bsuite", size=SIZE)


def episode(logits, task, key):
    """Returns its log-probability, its return and its length."""

    def step(state, key):
        acting, stepping = jax.random.split(key)
        own, live = logits[state.row, state.column], state.row < SIZE
        action = jax.random.categorical(acting, own)
        _, after, reward, *_ = env.step_env(stepping, state, action, params)
        return after, live * jnp.array([jax.nn.log_softmax(own)[action], reward, 1])

    depth, state = SIZE - HEIGHTS[task], env.reset(key, params)[1]
    start = state.replace(row=depth, column=depth)  # On the only path to the treasure.
    return jax.lax.scan(step, start, jax.random.split(key, SIZE))[1].sum(axis=0)


def episodes(logits, tasks, key):
    return jax.vmap(episode, (None, 0, 0))(logits, tasks, jax.random.split(key, ENVS)).T


@jax.jit
def learn(logits, probabilities, key):
    def loss(logits, tasks, key):
        log_probs, returns, lengths = episodes(logits, tasks, key)
        return -(log_probs * (returns - returns.mean())).mean(), (returns, lengths)

    def update(carry, key):
        (logits, tally), (drawing, playing) = carry, jax.random.split(key)
        tasks = jaxcur.draw_tasks(drawing, probabilities, [ENVS])
        gradient, (returns, lengths) = jax.grad(loss, has_aux=True)(logits, tasks, playing)
        return (logits - 10 * gradient, tally.add(tasks, returns > 0.5, steps=lengths)), None

    start = logits, jaxcur.Tally.empty(FAMILY)
    return jax.lax.scan(update, start, jax.random.split(key, UPDATES))[0]


@jax.jit
def success_rate(logits, key):
    return (episodes(logits, jnp.full(ENVS, SIZE - 1), key)[1] > 0.5).mean()


def train(method="auto", seed=0, most_steps=2_000_000):
    """Returns the teacher, and the steps until the final task is solved or None."""
    teacher, key = jaxcur.Teacher(FAMILY, method, seed=seed), jax.random.key(seed)
    logits, steps = jnp.zeros((SIZE, SIZE, 2)), 0
    while steps < most_steps:
        key, learning, testing = jax.random.split(key, 3)
        logits, tally = learn(logits, teacher.probabilities(), learning)
        teacher.update_tally(tally)
        steps += int(tally.steps.sum())
        if success_rate(logits, testing) >= 0.9:
            return teacher, steps
    return teacher, None


if __name__ == "__main__":
    teacher, steps = train()
    print(f"Solved after {steps} steps. {teacher.status()}")
