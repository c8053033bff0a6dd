"""A small transformer that learns to sort digits: briefly by imitation, and then by GRPO."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxcur

LONGEST, PAD, WIDTH, HEADS, LAYERS = 8, 10, 32, 2, 2
PROMPTS, HELD_OUT, BATCH, GROUP = 20_000, 1000, 32, 8
ROLLOUTS, WARM_ACCURACY = 100_000, 0.15
_IMITATION, _GRPO = optax.adam(3e-3), optax.adam(3e-4)


def problems(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns [count, LONGEST] prompts of 2 or more digits, and their answers. PAD sorts last."""
    lengths = rng.integers(2, LONGEST + 1, (count, 1))
    prompts = np.where(np.arange(LONGEST) < lengths, rng.integers(10, size=(count, LONGEST)), PAD)
    return prompts, np.sort(prompts)


def new_weights(rng: np.random.Generator) -> dict[str, Any]:
    def matrix(rows: int, columns: int) -> np.ndarray:
        return np.float32(rng.normal(0, rows**-0.5, (rows, columns)))

    shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 2 * WIDTH), (2 * WIDTH, WIDTH)]
    layers = [[matrix(*shape) for shape in shapes] for _ in range(LAYERS)]
    ends = {"tokens": (PAD + 1, WIDTH), "places": (2 * LONGEST, WIDTH), "head": (WIDTH, PAD + 1)}
    return {"layers": layers} | {name: matrix(*shape) for name, shape in ends.items()}


def forward(weights: Any, tokens: jax.Array, past: Any = None) -> tuple[jax.Array, Any]:
    """Returns the logits after each token, and the keys and values so far."""
    first, kept = past[0].shape[2] if past else 0, []
    x = weights["tokens"][tokens] + weights["places"][first : first + tokens.shape[1]]
    for index, (mixing, joining, up, down) in enumerate(weights["layers"]):
        parts = (jax.nn.standardize(x) @ mixing).reshape(*tokens.shape, 3, HEADS, -1)
        parts = jnp.moveaxis(parts, 2, 0)
        kept.append(jnp.concatenate([past[index], parts[1:]], axis=2) if past else parts[1:])
        seen = jax.nn.dot_product_attention(parts[0], *kept[-1], is_causal=not past)
        x += seen.reshape(x.shape) @ joining
        x += jax.nn.relu(jax.nn.standardize(x) @ up) @ down
    return jax.nn.standardize(x) @ weights["head"], kept


@functools.partial(jax.jit, static_argnums=3)
def completed(weights: Any, prompts: jax.Array, key: jax.Array, group: int) -> jax.Array:
    logits, past = forward(weights, prompts)
    logits, past, tokens = logits.repeat(group, 0), [x.repeat(group, 1) for x in past], []
    for own in jax.random.split(key, LONGEST):
        tokens.append(jax.random.categorical(own, logits[:, -1:]))
        logits, past = forward(weights, tokens[-1], past)
    return jnp.hstack(tokens).reshape(len(prompts), group, LONGEST)


@functools.partial(jax.jit, static_argnums=0)
def stepped(optimizer: Any, state: Any, prompts: Any, answers: Any, gains: Any) -> Any:
    """One step on each batch is on-policy, so GRPO's ratio is 1, and is never clipped."""

    def loss(weights: Any) -> jax.Array:
        logits = forward(weights, jnp.hstack([prompts, answers[:, :-1]]))[0][:, LONGEST - 1 :]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, answers)
        return (gains[:, None] * losses).mean()

    changes, moments = optimizer.update(jax.grad(loss)(state[0]), state[1])
    return optax.apply_updates(state[0], changes), moments


class Trial:
    """All methods start from its one model, with its prompts."""

    def __init__(self, seed: int) -> None:
        self._seed, rng = seed, np.random.default_rng(seed)
        self._prompts, self._answers = problems(PROMPTS, rng)
        self._held_out = problems(HELD_OUT, rng)
        state = (weights := new_weights(rng)), _IMITATION.init(weights)
        while self.accuracy(state[0]) < WARM_ACCURACY:
            for _ in range(10):
                state = stepped(_IMITATION, state, *problems(64, rng), np.ones(64))
        self.weights = state[0]

    def accuracy(self, weights: Any) -> float:
        prompts, answers = self._held_out
        given = completed(weights, prompts, jax.random.key(self._seed), 1)[:, 0]
        return float((given == answers).all(axis=1).mean())

    def _teacher(self, method: str) -> jaxcur.Teacher | None:
        if method in ("uniform", "dynamic sampling"):
            return None
        name = method.removesuffix(" with features")
        lengths = (self._prompts != PAD).sum(axis=1, keepdims=True)
        features = lengths == np.arange(2, LONGEST + 1) if name != method else None
        return jaxcur.Teacher({"prompt": jaxcur.Items(PROMPTS, features)}, name, seed=self._seed)

    def run(self, method: str) -> float:
        """Returns the accuracy on held-out prompts after `ROLLOUTS`, used or not."""
        state, waiting = (self.weights, _GRPO.init(self.weights)), list[Any]()
        teacher = self._teacher(method)
        order = np.random.default_rng(self._seed).permutation(PROMPTS).reshape(-1, BATCH)
        for batch in range(ROLLOUTS // (BATCH * GROUP)):
            items = teacher.propose_arrays(BATCH)["prompt"] if teacher else order[batch]
            key = jax.random.fold_in(jax.random.key(self._seed), batch)
            given = np.asarray(completed(state[0], self._prompts[items], key, GROUP))
            rewards = (given == self._answers[items, None]).all(axis=2).astype(float)
            if teacher:
                teacher.update({"prompt": items}, rewards)
            kept = np.ptp(rewards, axis=1) > 0 if method == "dynamic sampling" else slice(None)
            waiting += zip(items[kept], given[kept], rewards[kept], strict=True)
            if len(waiting) >= BATCH:
                items, given, rewards = map(np.array, zip(*waiting[:BATCH], strict=True))
                gains = (rewards - rewards.mean(1, keepdims=True)) / (
                    rewards.std(1, keepdims=True) + 1e-4
                )
                prompts, waiting = self._prompts[items].repeat(GROUP, axis=0), waiting[BATCH:]
                state = stepped(_GRPO, state, prompts, given.reshape(-1, LONGEST), gains.ravel())
        return self.accuracy(state[0])
