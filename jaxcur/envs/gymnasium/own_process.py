"""An environment in a process of its own, for those whose instances share a simulator."""

import contextlib
import importlib
import os
import pickle
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import gymnasium

from jaxcur.errors import InputError
from jaxcur.parallel import jax_settings, worker_context
from jaxcur.parallel.env_workers import forked, portable_error, receive_answer, send_answer

# The host of the forks imports this module, and so spares each of them that import.
importlib.import_module("jaxcur.envs.gymnasium.domain")


class _Process:
    """A process that holds one environment."""

    def __init__(self, packed: bytes) -> None:
        self._pipe = forked(f"{__name__}:serve")
        self._pipe.send(packed)
        self._receive()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an environment's process cannot be copied")

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Returns `function(env, *arguments)`, as computed in the process."""
        with contextlib.suppress(OSError):  # `_receive` then says so.
            self._pipe.send((function, arguments))
        return self._receive()

    def _receive(self) -> Any:
        return receive_answer(self._pipe, "the process of an environment has died")

    def close(self) -> None:
        """Waits until the environment is closed, since another may need what it has held."""
        with contextlib.suppress(EOFError, OSError), self._pipe:
            self._pipe.send(None)
            while True:
                self._pipe.recv_bytes()


class EnvInOwnProcess(gymnasium.Env):
    """Stands for what `make` returns in a new process. Its attributes and methods can be read."""

    def __init__(self, make: Callable[[], Any]) -> None:
        cause = "its instances affect each other, so each needs a process"
        remedy = "give each instance a simulator of its own"
        if not hasattr(os, "fork"):
            raise InputError(f"{cause}, and this system cannot fork; {remedy}")
        try:
            packed = worker_context.pack_value(make, make, jax_settings.current())
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(f"{cause}, but it cannot be pickled ({error}); {remedy}") from None
        self._process = _Process(packed)
        self._methods = set[str]()  # The names that are known to be methods.
        self.observation_space = self._process.call(getattr, "observation_space")
        self.action_space = self._process.call(getattr, "action_space")
        self.metadata = self._process.call(getattr, "metadata")
        self.render_mode = self._process.call(getattr, "render_mode")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._process.call(_reset, seed, options)

    def step(self, action: Any) -> Any:
        return self._process.call(_step, action)

    def render(self) -> Any:
        return self._process.call(_call, "render", (), {})

    def close(self) -> None:
        self._process.close()

    @property
    def np_random(self) -> Any:
        return self._process.call(getattr, "np_random")

    @np_random.setter
    def np_random(self, value: Any) -> None:
        self._process.call(setattr, "np_random", value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._methods:
            is_method, value = self._process.call(_attribute, name)
            if not is_method:
                return value
            self._methods.add(name)
        return lambda *positional, **named: self._process.call(_call, name, positional, named)


def _attribute(env: Any, name: str) -> tuple[bool, Any]:
    """Returns whether an attribute is a method, and otherwise its value."""
    value = env.get_wrapper_attr(name)
    return (True, None) if callable(value) else (False, value)


def _call(env: Any, name: str, positional: Any, named: Any) -> Any:
    return env.get_wrapper_attr(name)(*positional, **named)


def _reset(env: Any, seed: int | None, options: Any) -> tuple[Any, ...]:
    observation, info = env.reset(seed=seed, options=options)
    return observation, _portable_info(info)


def _step(env: Any, action: Any) -> tuple[Any, ...]:
    *outcome, info = env.step(action)
    return *outcome, _portable_info(info)


def _portable_info(info: dict[str, Any]) -> dict[str, Any]:
    """Leaves out what cannot be pickled, such as a handle of the simulator."""
    kept = {}
    for key, value in info.items():
        with contextlib.suppress(Exception):  # Any object may refuse in its own way.
            pickle.dumps(value)
            kept[key] = value
    return kept


def serve(pipe: Connection) -> None:
    """Runs in the environment's process, until that is closed or its parent has ended."""
    try:
        env = worker_context.receive(pipe.recv())[0]()
    except Exception as error:  # The environment is the user's code.
        return pipe.send((portable_error(error), None))
    with contextlib.closing(env), contextlib.suppress(EOFError, OSError):
        pipe.send((None, None))
        for function, arguments in iter(pipe.recv, None):
            send_answer(pipe, function, env, *arguments)
