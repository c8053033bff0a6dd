"""Brax and MuJoCo Playground, whose environments have the same calls and the same physics."""

import abc
import atexit
import contextlib
import copy
import functools
import importlib
import inspect
import io
import warnings
from collections.abc import Collection, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.arguments import converted, named_parameters
from jaxcur.envs.capabilities import Drawn
from jaxcur.envs.mujoco_effects import has_friction, why_weightless
from jaxcur.envs.observations import Interface
from jaxcur.envs.protocol import State, Transition, Variable
from jaxcur.envs.suites import compatibility, scaling
from jaxcur.envs.suites.suite import Suite, flat, numbered_actions, numbered_variables
from jaxcur.errors import InputError, import_extra
from jaxcur.teachers.scores import SUCCESS_KEYS

_FACTORS = {
    "mass_scale": scaling.with_masses,
    "friction_scale": scaling.with_friction,
    "motor_scale": scaling.with_motors,
}
_PHYSICAL = {"gravity": scaling.with_gravity, **_FACTORS}
_KEPT_MASSES = ("_torso_mass", "_cube_mass")  # Playground's random pushes are in proportion.
_SUCCESS_KEYS = (*SUCCESS_KEYS, "reward/success")
_WHY_WHOLE_MODELS = (
    "Brax and Playground run in compiled code, which cannot call MuJoCo for what follows from one "
    f"body's mass or a geom's shape; use {', '.join(_PHYSICAL)}, or Gymnasium's robot"
)


class _Simulation(Suite, Drawn):
    """A robot whose `gravity`, and factors on its masses, friction and motors, can be traced."""

    model_attribute = ""  # Where the original keeps its model in JAX.
    uses_mujoco = True

    @classmethod
    def create(cls, env: str, **keys: Any) -> Self:
        for key in keys:
            _refuse_attributes(key)
        domain = super().create(env, **keys)
        if domain.numbers.get("mass_scale", 1) <= 0:
            raise InputError(f"mass_scale: should be above 0, not {keys['mass_scale']}")
        for name in (name for name in _FACTORS if domain.numbers.get(name, 1) < 0):
            raise InputError(f"{name}: should be at least 0, not {keys[name]}")
        return domain

    @property
    @abc.abstractmethod
    def _mj_model(self) -> Any:
        """The original's `MjModel`."""

    @property
    def _env(self) -> Any:
        """A shallow copy of the original, to which this domain's `numbers` are applied."""
        env, changes = copy.copy(self.original), scaling.Changes()
        model = getattr(env, self.model_attribute)
        for name, value in self.numbers.items():
            if name in _PHYSICAL:
                changes |= _PHYSICAL[name](model, self._mj_model, value)
            else:
                setattr(env, f"_{name}", value)
        setattr(env, self.model_attribute, model.tree_replace(changes))
        if "mass_scale" in self.numbers:
            for name in (name for name in _KEPT_MASSES if hasattr(env, name)):
                setattr(env, name, self.numbers["mass_scale"] * getattr(env, name))
        return env

    def default_numbers(self) -> Mapping[str, float]:
        gravity = np.asarray(getattr(self.original, self.model_attribute).opt.gravity)
        return {"gravity": float(str(-gravity[2])), **dict.fromkeys(_FACTORS, 1.0)}

    def own_value(self, key: str) -> Any:
        _refuse_attributes(key)
        return super().own_value(key)

    def key_for_draws(self, key: str, *, log: bool) -> str:
        raise InputError(f"each cannot draw single elements here: {_WHY_WHOLE_MODELS}")

    def why_ignored(self, number: str) -> str:
        if number == "friction_scale" and not has_friction(self._mj_model):
            return "the model has no contact with friction"
        return why_weightless(self._mj_model) if number == "gravity" else ""

    @property
    def steps_a_second(self) -> float:
        return 1 / (float(self.original.dt) * self.setting("action_repeat"))

    @property
    def actions(self) -> tuple[str, ...]:
        """The names of the entries of an action: "0", "1" and so on. Each is from -1 to 1."""
        return numbered_actions(self.original.action_size)

    action_bounds = -1.0, 1.0

    def declared_variables(self) -> list[Variable]:
        seen = jax.eval_shape(lambda key: self.observe(self.reset(key)), jax.random.key(0))
        return numbered_variables(seen.size)

    def reset(self, key: jax.Array) -> State:
        """Starts an episode.

        Args:
          key: A JAX random key.

        Returns:
          The first state.
        """
        return self._env.reset(jax.random.key_data(key))

    def observe(self, state: State) -> jax.Array:
        """Observes a state.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [variables] the observation. Of several, that is "state", which a real robot would have.
        """
        if isinstance(state.obs, Mapping) and "state" not in state.obs:
            raise InputError(f"{self.env} has no observation 'state', only {', '.join(state.obs)}")
        return flat(state.obs["state"] if isinstance(state.obs, Mapping) else state.obs)

    def advance(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        env, reward, success = self._env, 0, jnp.asarray(np.nan)
        for _ in range(self.setting("action_repeat")):
            state = env.step(state, action)
            reward += state.reward
            success = jnp.fmax(success, _success(state))  # A goal that is met may move at once.
        return state, reward, state.done > 0, success

    @property
    def time_limit(self) -> int:
        return -(-self.setting("episode_length") // self.setting("action_repeat"))

    @property
    def interface(self) -> Interface:
        """How the original's observations and actions become this domain's."""
        return {"part": "state"}


def _refuse_attributes(key: str) -> None:
    if key.partition(".")[0] == "attributes":
        raise InputError(f"attributes cannot be set here: {_WHY_WHOLE_MODELS}")


def _success(state: State) -> Any:
    """Returns whether the step met the goal, or NaN if the environment does not report that."""
    for table in (state.info, state.metrics):
        for name in (name for name in _SUCCESS_KEYS if name in table):
            return jnp.float32(table[name] > 0)
    return np.nan


def _quietly(module: str, extra: str) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):  # MJX prints which backends it lacks.
        return import_extra(module, extra)


def _brax_classes() -> Mapping[str, Any]:
    return _quietly("brax.envs", "brax")._envs  # noqa: SLF001  Brax has no public list.


class Brax(_Simulation):
    """A Brax robot, such as "hopper". Build one with `create`.

    Its keys are the arguments of the robot's constructor, `episode_length` and `action_repeat`.
    `gravity`, `mass_scale`, `friction_scale` and `motor_scale` change the model, and can vary in a
    family without another compilation.
    """

    library = "brax"
    model_attribute = "sys"

    @staticmethod
    def ids() -> Collection[str]:
        return _brax_classes().keys() - {"fast"}  # That environment has no physics.

    @staticmethod
    def construct(env: str, settings: Mapping[str, Any]) -> Any:
        kind = _brax_classes()[env]
        own = {name: value for name, value in settings.items() if name in named_parameters(kind)}
        compatibility.allow_old_clip("brax.fluid")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Brax System")  # At each task, on its maintenance.
            return kind(**converted(kind, own))

    def default_settings(self) -> Mapping[str, Any]:
        named = named_parameters(type(self.original)).items()
        own = {name: each.default for name, each in named if each.default is not each.empty}
        return own | {"episode_length": 1000, "action_repeat": 1}

    def default_numbers(self) -> Mapping[str, float]:
        """Returns the model's numbers, and the weights that the constructor only stores."""
        kept, given = vars(self.original), self.default_settings().items()
        own = {name: x for name, x in given if type(x) is float and kept.get(f"_{name}") == x}
        return {**super().default_numbers(), **own}

    @property
    def _mj_model(self) -> Any:
        return self.original.sys.mj_model

    def why_ignored(self, number: str) -> str:
        backend, model = self.original.backend, self.original.sys
        if number not in _PHYSICAL:
            mentions = inspect.getsource(type(self.original)).count(f"self._{number}")
            return f"Brax's {self.env} stores it, and never reads it" if mentions == 1 else ""
        if backend in ("spring", "positional"):
            # These raise each mass to the power of 1 - scale, and their joints give under weight.
            if (
                number == "mass_scale"
                and model.spring_mass_scale == model.spring_inertia_scale == 1
            ):
                return (
                    f'the {backend} backend sets all its masses to 1; use backend = "generalized"'
                )
            if number == "gravity":
                return ""
        return super().why_ignored(number)

    def draw(self, state: State) -> np.ndarray:
        return _picture(self._mj_model, state.pipeline_state.q)


class Playground(_Simulation):
    """A MuJoCo Playground environment, which MJX runs in JAX. Build one with `create`.

    Its keys are those of the environment's configuration, with dots in the names of nested ones.
    `gravity`, `mass_scale`, `friction_scale` and `motor_scale` change the model, and can vary in a
    family without another compilation.
    """

    library = "mujoco_playground"
    model_attribute = "_mjx_model"

    @staticmethod
    def ids() -> Collection[str]:
        return _quietly("mujoco_playground", "playground").registry.ALL_ENVS

    @staticmethod
    def construct(env: str, settings: Mapping[str, Any]) -> Any:
        registry = _quietly("mujoco_playground", "playground").registry
        given = {name: list(x) if isinstance(x, tuple) else x for name, x in settings.items()}
        in_jax = {"impl": "jax"} if "impl" in registry.get_default_config(env) else {}
        compatibility.repair_playgrounds_reacher()
        made = registry.load(env, config_overrides=in_jax | given)
        compatibility.allow_old_clip(type(made).__module__)
        return made

    @property
    def _mj_model(self) -> Any:
        return self.original.mj_model

    def default_settings(self) -> Mapping[str, Any]:
        config = self.original._config  # noqa: SLF001  Only this has the overrides.
        return {"action_repeat": 1} | _with_dotted_names(config.to_dict())

    def draw(self, state: State) -> np.ndarray:
        data = state.data
        return _picture(
            self._mj_model, data.qpos, mocap_pos=data.mocap_pos, mocap_quat=data.mocap_quat
        )


def _with_dotted_names(table: Mapping[str, Any]) -> dict[str, Any]:
    inner = (
        (f"{name}.{key}", value)
        for name, own in table.items()
        if isinstance(own, Mapping)
        for key, value in _with_dotted_names(own).items()
    )
    return {**table, **dict(inner)}


def _picture(model: Any, positions: Any, **others: Any) -> np.ndarray:
    mujoco = importlib.import_module("mujoco")
    data = mujoco.MjData(model)
    for name, value in {"qpos": positions, **others}.items():
        setattr(data, name, value)
    mujoco.mj_forward(model, data)
    renderer = _renderer(model)
    renderer.update_scene(data, camera=0 if model.ncam else -1)
    return renderer.render()


@functools.lru_cache(maxsize=1)
def _renderer(model: Any) -> Any:
    renderer = importlib.import_module("mujoco").Renderer(model, 240, 320)
    atexit.register(renderer.close)  # Later its context is gone.
    return renderer
