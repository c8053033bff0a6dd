"""A teacher without reinforcement learning: a small RNN learns the last digit of a long sum."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxcur

LONGEST, WIDTH, BATCH = 30, 16, 64
optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(1e-2))


def answers(weights, digits, lengths):
    def read(memory, column):
        digit, counts = column
        after = jnp.einsum("bi,bij->bj", memory, weights["digit"][digit])
        after *= WIDTH**0.5 / jnp.linalg.norm(after, axis=1, keepdims=True)
        return jnp.where(counts[:, None], after, memory), None

    columns = digits.T, jnp.arange(LONGEST)[:, None] < lengths[None]
    return jax.lax.scan(read, jnp.ones((len(digits), WIDTH)), columns)[0] @ weights["answer"]


@jax.jit
def learn(weights, opt_state, digits, lengths):
    """Also returns which problems it got right, before learning from them."""
    truth = (digits * (jnp.arange(LONGEST)[None] < lengths[:, None])).sum(axis=1) % 10

    def loss(weights):
        logits = answers(weights, digits, lengths)
        errors = optax.softmax_cross_entropy_with_integer_labels(logits, truth)
        return errors.mean(), logits.argmax(axis=1) == truth

    gradient, right = jax.grad(loss, has_aux=True)(weights)
    changes, opt_state = optimizer.update(gradient, opt_state)
    return optax.apply_updates(weights, changes), opt_state, right


def train(method="auto", seed=0, most_steps=200_000):
    """Returns the teacher, and the problems until the longest sums are solved or None."""
    teacher = jaxcur.Teacher({"length": range(1, LONGEST + 1)}, method, seed=seed)
    rng = np.random.default_rng(seed)
    shapes = {"digit": (10, WIDTH, WIDTH), "answer": (WIDTH, 10)}
    weights = {
        name: rng.normal(0, 0.25, shape).astype(np.float32) for name, shape in shapes.items()
    }
    opt_state = optimizer.init(weights)
    for problems in range(BATCH, most_steps, BATCH):
        tasks = teacher.propose(BATCH)
        digits = rng.integers(10, size=(BATCH, LONGEST))
        lengths = np.array([t["length"] for t in tasks])
        weights, opt_state, right = learn(weights, opt_state, digits, lengths)
        teacher.update(tasks, right)
        if problems % (20 * BATCH) == 0:  # A test on new problems, whose update is dropped.
            test = rng.integers(10, size=(BATCH, LONGEST)), np.full(BATCH, LONGEST)
            if learn(weights, opt_state, *test)[2].mean() >= 0.9:
                return teacher, problems
    return teacher, None


if __name__ == "__main__":
    teacher, problems = train()
    print(f"Solved after {problems} problems. {teacher.status()}")
