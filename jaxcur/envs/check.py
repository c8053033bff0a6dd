"""A conformance check for a domain."""

import contextlib
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.built_in import random_action
from jaxcur.envs.protocol import Domain, State, Variable
from jaxcur.envs.stepping import PICTURE_MEMBER, own_picture
from jaxcur.errors import InputError, located
from jaxcur.xla.arrays import Tree, plain_leaves

_MEMBERS = ("actions", "variables", "reset", "step", "observe")
_TRACEABLE = "must be traceable by jit: use jnp.where, not `if`"


def check_domain(domain: Domain, *, steps: int = 50, seed: int = 0) -> None:
    """Tests a domain of your own by playing random actions in it.

    The domain must have the members of `Domain`, keep its state's shapes and dtypes, give finite
    rewards, and give the same results outside `jit`, under `jit` and under `vmap`. If it has
    `picture_of`, all of its pictures must be RGB images of one size.

    Args:
      domain: The domain to test.
      steps: The number of steps to play, over as many episodes as that takes.
      seed: The seed of the actions, and of the domain's keys.

    Raises:
      InputError: At the first fault, with what to change.
    """
    _check_declarations(domain)
    key = jax.random.key(seed)
    with _explained(f"reset {_TRACEABLE}"):
        layout = jax.eval_shape(domain.reset, key)
    with _explained(f"step {_TRACEABLE}"):
        action = random_action(domain, np.random.default_rng(seed))
        _check_step_layout(layout, jax.eval_shape(domain.step, key, layout, action))
    with _explained(f"observe {_TRACEABLE}"):
        _check_observation_layout(domain, layout)

    def play(key: jax.Array, state: State, action: jax.Array) -> Tree:
        after, reward, terminal, *_ = domain.step(key, state, action)
        return domain.reset(key), after, reward, terminal, domain.observe(after)

    @jax.jit
    def play_in_batch(*arguments: Tree) -> Tree:
        """Plays two copies under `vmap`, and returns the outputs of the second."""
        pair = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), arguments)
        return jax.tree.map(lambda leaf: leaf[1], jax.vmap(play)(*pair))

    compiled = jax.jit(play)
    state = compiled(key, jax.jit(domain.reset)(key), action)[0]
    rng = np.random.default_rng(seed)
    visited = [state]
    for step_key in jax.random.split(key, steps):
        arguments = step_key, state, random_action(domain, rng)
        with _explained("the functions must also run outside jit"):
            plain = play(*arguments)
            again = play(*arguments)
        with _explained("the functions must work under vmap"):
            batched = play_in_batch(*arguments)
        start, after, reward, terminal, observation = outputs = compiled(*arguments)
        _require(np.isfinite(reward), f"step gave the reward {reward}")
        _require(not np.isinf(observation).any(), "observe gave an infinite value")
        advice = "take all randomness from `key`, and keep all that changes in the state"
        _require(_close(plain, again), f"two equal calls differ, so it is not pure: {advice}")
        _require(_close(plain, outputs), f"a call gives another result under jit: {advice}")
        _require(_close(outputs, batched), "a call gives another result under vmap")
        state = start if terminal else after
        visited.append(after)
    if getattr(domain, PICTURE_MEMBER, None) is not None:
        _check_pictures(domain, visited)


def _check_pictures(domain: Domain, states: Sequence[State]) -> None:
    is_method = callable(getattr(domain, PICTURE_MEMBER))
    _require(is_method, f"{PICTURE_MEMBER} should be a method that takes a state")
    with located("domain"):
        shapes = {own_picture(domain, state).shape for state in states}
    _require(len(shapes) == 1, f"{PICTURE_MEMBER} should give images of one size, for a video")


def _check_declarations(domain: Domain) -> None:
    lacking = [member for member in _MEMBERS if not hasattr(domain, member)]
    _require(not lacking, f"it lacks {', '.join(lacking)}, which every domain needs")
    named = isinstance(domain.actions, list | tuple) and len(domain.actions) > 0
    _require(named, "actions should be a list or tuple of one or more names")
    declared = all(isinstance(variable, Variable) for variable in domain.variables)
    _require(declared and len(domain.variables) > 0, "variables should be jaxcur.Variable objects")
    names = {variable.name for variable in domain.variables}
    _require(len(names) == len(domain.variables), "two variables have the same name")


def _check_step_layout(state: State, outputs: Tree) -> None:
    fits = isinstance(outputs, tuple) and len(outputs) in (3, 4)
    _require(fits, "step should return (state, reward, terminal), and perhaps success after them")
    after, reward, terminal, *success = outputs
    _require(all(getattr(x, "shape", None) == () for x in success), "success should be one boolean")
    before, later = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", s) for s in (state, after))
    same = jax.tree.flatten(before) == jax.tree.flatten(later)
    _require(same, f"the state's shapes and dtypes must not change: {before} became {later}")
    _require(reward.shape == (), f"the reward should be a scalar, not of shape {reward.shape}")
    boolean = terminal.shape == () and terminal.dtype == bool
    _require(boolean, f"terminal should be one boolean, not {terminal.dtype}{list(terminal.shape)}")


def _check_observation_layout(domain: Domain, state: State) -> None:
    shape = getattr(jax.eval_shape(domain.observe, state), "shape", None)
    expected = (len(domain.variables),)
    _require(shape == expected, f"observe should return an array of shape {expected}, not {shape}")


def _close(first: Tree, second: Tree) -> bool:
    pairs = zip(_numbers(first), _numbers(second), strict=True)
    return all(np.allclose(a, b, 1e-4, 1e-6, equal_nan=True) for a, b in pairs)


def _numbers(tree: Tree) -> list[np.ndarray]:
    return [np.asarray(leaf, float) for leaf in plain_leaves(tree)]


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise InputError(f"domain: {fault}")


@contextlib.contextmanager
def _explained(rule: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The domain is the user's code.
        cause = str(error).partition("\n")[0]
        raise InputError(f"domain: {type(error).__name__}: {cause} ({rule})") from error
