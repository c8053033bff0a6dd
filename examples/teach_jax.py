"""A teacher in a compiled JAX loop: actor-critic on gymnax's MountainCar."""

import gymnax
import jax
import jax.numpy as jnp
import optax

import jaxcur

ENVS, HORIZON, UPDATES = 64, 16, 16  # The teacher is updated after so many updates of the agent.
FAMILY = jaxcur.Family(
    {"goal_position": jaxcur.Range(-0.4, 0.5), "force": jaxcur.Range(0.002, 0.001, 4)}
)
COLUMNS = jax.tree.map(jnp.asarray, FAMILY.columns())
env, usual = gymnax.make("MountainCar-v0")
optimizer = optax.adam(3e-3)


def forward(weights, seen):
    outputs = (
        jnp.tanh((seen - jnp.array([-0.3, 0])) / jnp.array([0.9, 0.07]) @ weights[0] + weights[1])
        @ weights[2]
    )
    return outputs[..., :3], outputs[..., 3]


def step(key, state, action, task):
    return env.step(key, state, action, usual.replace(**{k: v[task] for k, v in COLUMNS.items()}))


def collect(weights, probabilities, now, key):
    seen, states, tasks, tally = now
    acting, stepping, drawing = jax.random.split(key, 3)
    actions = jax.random.categorical(acting, forward(weights, seen)[0])
    after, moved, _, *ended, _ = jax.vmap(step)(
        jax.random.split(stepping, ENVS), states, actions, tasks
    )
    done = jnp.array(ended).any(axis=0)
    won = done & (states.time + 1 < usual.max_steps_in_episode)
    tally = tally.add(tasks, won, done, states.time + 1)  # Before the tasks change.
    tasks = jnp.where(done, jaxcur.draw_tasks(drawing, probabilities, [ENVS]), tasks)
    return (after, moved, tasks, tally), (seen, actions, won, done)


def loss(weights, last, seen, actions, won, done):
    def earlier(later, outcome):
        return (outcome[0] + 0.99 * later * ~outcome[1],) * 2

    returns = jax.lax.scan(
        earlier, jax.lax.stop_gradient(forward(weights, last)[1]), (won, done), reverse=True
    )[1]
    logits, values = forward(weights, seen)
    surprise = optax.softmax_cross_entropy_with_integer_labels(logits, actions)
    return (surprise * jax.lax.stop_gradient(returns - values) + (returns - values) ** 2 / 2).mean()


@jax.jit
def learn(carry, probabilities, key):
    def update(carry, key):
        weights, opt_state, now = carry
        keys = jax.random.split(key, HORIZON)
        now, rollout = jax.lax.scan(lambda *x: collect(weights, probabilities, *x), now, keys)
        changes, opt_state = optimizer.update(jax.grad(loss)(weights, now[0], *rollout), opt_state)
        return (optax.apply_updates(weights, changes), opt_state, now), None

    weights, opt_state, now = carry
    start = weights, opt_state, (*now, jaxcur.Tally.empty(FAMILY))
    weights, opt_state, (*now, tally) = jax.lax.scan(update, start, jax.random.split(key, UPDATES))[
        0
    ]
    return (weights, opt_state, tuple(now)), tally


@jax.jit
def success_rate(weights, key):
    start = (
        *jax.vmap(env.reset)(jax.random.split(key, ENVS)),
        jnp.full(ENVS, FAMILY.size - 1),
        jaxcur.Tally.empty(FAMILY),
    )
    only_final, keys = (
        jnp.arange(FAMILY.size) == FAMILY.size - 1,
        jax.random.split(key, usual.max_steps_in_episode),
    )
    return (
        jax.lax.scan(lambda *x: collect(weights, only_final, *x), start, keys)[1][2]
        .any(axis=0)
        .mean()
    )


def train(method="auto", seed=0, most_steps=3_000_000):
    """Returns the teacher, and the steps until the final task is solved or None."""
    teacher = jaxcur.Teacher(FAMILY, method, seed=seed)
    key, *keys = jax.random.split(jax.random.key(seed), 5)
    weights = (
        jax.random.normal(keys[0], (2, 64)),
        jax.random.normal(keys[1], (64,)),
        jnp.zeros((64, 4)),
    )
    tasks = jaxcur.draw_tasks(keys[2], teacher.probabilities(), [ENVS])
    carry = (
        weights,
        optimizer.init(weights),
        (*jax.vmap(env.reset)(jax.random.split(keys[3], ENVS)), tasks),
    )
    for steps in range(each := ENVS * HORIZON * UPDATES, most_steps, each):
        key, learning, testing = jax.random.split(key, 3)
        carry, tally = learn(carry, teacher.probabilities(), learning)
        teacher.update_tally(tally)
        if success_rate(carry[0], testing) >= 0.9:
            return teacher, steps
    return teacher, None


if __name__ == "__main__":
    teacher, steps = train()
    print(f"Solved after {steps} steps. {teacher.status()}")
