"""Brax and MuJoCo Playground, whose environments have the same calls and the same physics.

Three parts follow each other here. The repairs let both libraries run with a newer JAX and MuJoCo,
each by replacing a name within one module. The `with_` functions scale a model by a factor that may
be traced, and return the changed fields by their paths, for `tree_replace`. The domains come last.
"""

import abc
import atexit
import contextlib
import copy
import functools
import importlib
import inspect
import io
import sys
import warnings
from collections.abc import Collection, Iterable, Mapping
from types import ModuleType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.arguments import converted, named_parameters
from jaxcur.envs.capabilities import Drawn
from jaxcur.envs.mujoco_effects import has_friction, why_weightless
from jaxcur.envs.observations import Interface, follow
from jaxcur.envs.protocol import State, Transition, Variable
from jaxcur.envs.suites.suite import Suite, flat, numbered_actions, numbered_variables
from jaxcur.errors import InputError, import_extra
from jaxcur.teachers.scores import SUCCESS_KEYS

Changes = dict[str, jax.Array]

# What `mj_setConst` derives from the masses. Among other things, it sets how stiff contacts are.
_CONSTANTS = (
    "body_invweight0",
    "dof_invweight0",
    "tendon_invweight0",
    "dof_M0",
    "actuator_acc0",
    "stat.meaninertia",
)
# Brax's own copies: the constant that each is taken from, and the part of that.
_BRAX_CONSTANTS = {
    "link.invweight": ("body_invweight0", np.s_[1:, 0]),
    "dof.invweight": ("dof_invweight0", np.s_[:]),
}
# The table of constants runs from 2 ** -_OCTAVES to 2 ** _OCTAVES. It is right to 1 in 10,000.
_OCTAVES, _POINTS_AN_OCTAVE = 8, 16


class _Overlay:
    """A library with some of its members replaced."""

    def __init__(self, library: ModuleType, **members: Any) -> None:
        self._library = library
        self._members = members

    def __getattr__(self, name: str) -> Any:
        if name in self._members:
            return self._members[name]
        return getattr(self._library, name)


def _clip(*arguments: Any, **keywords: Any) -> jax.Array:
    return jnp.clip(*arguments, **{name.removeprefix("a_"): x for name, x in keywords.items()})


def allow_old_clip(module_name: str) -> None:
    """Lets a module go on passing `a_min` and `a_max` to `clip`, which JAX 0.10 has removed.

    Brax's fluids use them, as do Playground's LeapCubeReorient and PandaRobotiqPushCube.
    """
    module: Any = sys.modules[module_name]
    if getattr(module, "jp", None) is jnp:
        module.jp = _Overlay(jnp, clip=_clip)


def repair_playgrounds_reacher() -> None:
    """Makes Playground's Reacher see MuJoCo's version as 3.3.0.

    Reacher compares versions as text, so MuJoCo 3.10 would seem older than 3.3.
    """
    reacher: Any = sys.modules.get("mujoco_playground._src.dm_control_suite.reacher")
    if reacher:
        reacher.mujoco = _Overlay(importlib.import_module("mujoco"), __version__="3.3.0")


def with_gravity(model: Any, compiled: Any, gravity: jax.Array) -> Changes:
    down = gravity * jnp.array([0.0, 0, -1])
    return dict.fromkeys(_fields(model, ["opt.gravity", "gravity"]), down)


def with_masses(model: Any, compiled: Any, factor: jax.Array) -> Changes:
    """Returns the changes that multiply every mass by `factor`.

    `compiled` is the `MjModel` from which `model` was made.
    """
    masses = "body_mass", "body_inertia", "body_subtreemass", "link.inertia.mass", "link.inertia.i"
    changes = {path: factor * value for path, value in _fields(model, masses).items()}
    position = (jnp.log2(factor) + _OCTAVES) * _POINTS_AN_OCTAVE
    row = jnp.clip(jnp.floor(position), 0, 2 * _OCTAVES * _POINTS_AN_OCTAVE - 1).astype(int)
    ratios = {}
    for path, table in _log_ratios(compiled).items():
        below, above = jnp.asarray(table)[row], jnp.asarray(table)[row + 1]
        ratios[path] = jnp.exp(below + (position - row) * (above - below))
    ratios |= {path: ratios[source][part] for path, (source, part) in _BRAX_CONSTANTS.items()}
    return changes | {path: ratios[path] * value for path, value in _fields(model, ratios).items()}


def with_friction(model: Any, compiled: Any, factor: jax.Array) -> Changes:
    fields = _fields(model, ["geom_friction", "pair_friction"])
    return {path: factor * friction for path, friction in fields.items()}


def with_motors(model: Any, compiled: Any, factor: jax.Array) -> Changes:
    """Scales each actuator's force. A factor on its gear would also move a servo's target."""
    mujoco = importlib.import_module("mujoco")
    changes = {}
    for path, is_muscle in [
        ("actuator_gainprm", compiled.actuator_gaintype == mujoco.mjtGain.mjGAIN_MUSCLE),
        ("actuator_biasprm", compiled.actuator_biastype == mujoco.mjtBias.mjBIAS_MUSCLE),
    ]:
        value = getattr(model, path)
        is_force = np.ones(value.shape, bool)
        # Only columns 2 and 3 of a muscle are forces. The other columns give its shape.
        is_force[is_muscle] = np.isin(np.arange(value.shape[1]), [2, 3])
        changes[path] = jnp.where(is_force, factor * value, value)
    limits = "actuator_forcerange", "jnt_actfrcrange", "tendon_actfrcrange"
    of_brax = "actuator.gain", "actuator.bias_q", "actuator.bias_qd", "actuator.force_range"
    for path, value in _fields(model, [*limits, *of_brax]).items():
        changes[path] = jnp.where(jnp.isinf(value), value, factor * value)  # The factor may be 0.
    return changes


def _fields(model: Any, paths: Iterable[str]) -> dict[str, Any]:
    """Returns the value at each of the `paths` that this kind of model has."""
    found = {}
    for path in paths:
        value = functools.reduce(lambda x, name: getattr(x, name, None), path.split("."), model)
        if value is not None:
            found[path] = value
    return found


@functools.cache
def _log_ratios(compiled: Any) -> dict[str, np.ndarray]:
    """Returns for each constant [factors, ...]: the log of its value over that at a factor of 1.

    Compiled code cannot call MuJoCo, and the joints' armature keeps the constants from being
    proportional to the masses. Their logarithms are close to linear in the factor's.
    """
    mujoco = importlib.import_module("mujoco")
    model = copy.copy(compiled)
    data = mujoco.MjData(model)
    middle = _OCTAVES * _POINTS_AN_OCTAVE
    rows: dict[str, list[np.ndarray]] = {path: [] for path in _CONSTANTS}
    for factor in np.logspace(-_OCTAVES, _OCTAVES, 2 * middle + 1, base=2):
        model.body_mass[:] = factor * compiled.body_mass
        model.body_inertia[:] = factor * compiled.body_inertia
        mujoco.mj_setConst(model, data)
        model.stat.meaninertia = model.dof_M0.mean()  # From MuJoCo 4, only the compiler sets it.
        for path, logs in rows.items():
            logs.append(np.log(np.maximum(follow(model, path.split(".")), 1e-30)))
    return {path: (np.array(logs) - logs[middle]).astype(np.float32) for path, logs in rows.items()}


_FACTORS = {
    "mass_scale": with_masses,
    "friction_scale": with_friction,
    "motor_scale": with_motors,
}
_PHYSICAL = {"gravity": with_gravity, **_FACTORS}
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
        env = copy.copy(self.original)
        changes = Changes()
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
        raise InputError(f"`each = true` cannot draw single elements here: {_WHY_WHOLE_MODELS}")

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

        Raises:
          InputError: If there are several observations, and none is named "state".
        """
        if isinstance(state.obs, Mapping) and "state" not in state.obs:
            raise InputError(f"{self.env} has no observation 'state', only {', '.join(state.obs)}")
        return flat(state.obs["state"] if isinstance(state.obs, Mapping) else state.obs)

    def advance(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        env = self._env
        reward = 0
        success = jnp.asarray(np.nan)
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
        return _brax_classes().keys() - {"fast"}  # Brax's "fast" has no physics.

    @staticmethod
    def construct(env: str, settings: Mapping[str, Any]) -> Any:
        kind = _brax_classes()[env]
        arguments = {
            name: value for name, value in settings.items() if name in named_parameters(kind)
        }
        allow_old_clip("brax.fluid")
        with warnings.catch_warnings():
            # At each task, Brax warns about its own maintenance.
            warnings.filterwarnings("ignore", "Brax System")
            return kind(**converted(kind, arguments))

    def default_settings(self) -> Mapping[str, Any]:
        named = named_parameters(type(self.original)).items()
        defaults = {
            name: parameter.default
            for name, parameter in named
            if parameter.default is not parameter.empty
        }
        return defaults | {"episode_length": 1000, "action_repeat": 1}

    def default_numbers(self) -> Mapping[str, float]:
        """Returns the model's numbers, and the weights that the constructor only stores."""
        kept = vars(self.original)
        settings = self.default_settings().items()
        weights = {
            name: x for name, x in settings if type(x) is float and kept.get(f"_{name}") == x
        }
        return {**super().default_numbers(), **weights}

    @property
    def _mj_model(self) -> Any:
        return self.original.sys.mj_model

    def why_ignored(self, number: str) -> str:
        backend, model = self.original.backend, self.original.sys
        if number not in _PHYSICAL:
            mentions = inspect.getsource(type(self.original)).count(f"self._{number}")
            return f"Brax's {self.env} stores it, and never reads it" if mentions == 1 else ""
        if backend in ("spring", "positional"):
            # These backends raise each mass to the power of 1 - scale, and their joints give under
            # weight.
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
        overrides = {name: list(x) if isinstance(x, tuple) else x for name, x in settings.items()}
        in_jax = {"impl": "jax"} if "impl" in registry.get_default_config(env) else {}
        repair_playgrounds_reacher()
        made = registry.load(env, config_overrides=in_jax | overrides)
        allow_old_clip(type(made).__module__)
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
        for name, entry in table.items()
        if isinstance(entry, Mapping)
        for key, value in _with_dotted_names(entry).items()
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
    atexit.register(renderer.close)  # Any later, the renderer's context is gone.
    return renderer
