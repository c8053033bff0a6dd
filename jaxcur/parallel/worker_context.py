"""Takes an experiment to another process, with the state of this one that it depends on."""

import contextlib
import functools
import importlib
import importlib.machinery
import io
import os
import pickle
import pkgutil
import sys
import threading
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle
from absl import flags

from jaxcur.errors import InputError, TrainingError
from jaxcur.parallel import jax_settings
from jaxcur.parallel.processes import SHARED_GPU
from jaxcur.storage import libraries
from jaxcur.storage.fingerprint import digest_of_code
from jaxcur.storage.keys import task_inputs
from jaxcur.storage.walker import Place, survey


class WorkerContext(NamedTuple):
    """A pickled value, and the state of the driver's process that the value's code reads."""

    experiment: bytes
    settings: jax_settings.Settings
    environment: Mapping[str, str]
    registered: Mapping[tuple[str, str], bytes]
    flags: Mapping[str, bytes]
    data: Mapping[Place, bytes]  # Globals and class attributes, which a program may have set.
    code: Mapping[Place, bytes]  # Digests, since a worker imports modules from its own files.


def pack(experiment: Any, settings: jax_settings.Settings) -> bytes:
    """Returns what `receive` takes: the experiment, with the state that its code reads."""
    dependencies = [task_inputs(experiment.base_learner, task) for task in experiment.tasks]
    try:
        return pack_value(experiment, dependencies, settings)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"the experiment cannot be sent to other processes ({error}); use workers=1"
        ) from None


def pack_value(value: object, dependencies: object, settings: jax_settings.Settings) -> bytes:
    """Returns what `receive` takes: the value, with the state that its `dependencies` read."""
    pickled = _dumps(value)
    surveyed = survey(dependencies)
    reached = {place: target for place, target in surveyed.reached.items() if _is_imported(place)}
    code = {place: target for place, target in reached.items() if _is_code(target)}
    context = WorkerContext(
        experiment=pickled,
        settings=settings,
        environment=surveyed.environment,
        registered=_picklable(libraries.registered()),
        flags=_picklable(libraries.flag_values(flags.FLAGS)),
        data=_picklable({place: target for place, target in reached.items() if place not in code}),
        code={
            place: digest_of_code(target)
            for place, target in code.items()
            if _has_plain_bytecode(place[0])
        },
    )
    return pickle.dumps(context)


_lock = threading.Lock()  # A Dask worker may have several threads.


def receive(packed: bytes) -> tuple[Any, jax_settings.Settings]:
    """In a worker, sets up the driver's state and returns the packed value and JAX's settings."""
    with _lock:
        _apply(packed)
        return _unpack(packed)


# A worker keeps its copy of the experiment, and with it the listings and the compiled code.
@functools.lru_cache(maxsize=4)
def _unpack(packed: bytes) -> tuple[Any, jax_settings.Settings]:
    context: WorkerContext = pickle.loads(packed)
    return pickle.loads(context.experiment), context.settings


@functools.lru_cache(maxsize=1)
def _apply(packed: bytes) -> None:
    """Gives this process the driver's variables, settings, globals, registrations and flags."""
    context: WorkerContext = pickle.loads(packed)
    os.environ.update(SHARED_GPU | dict(os.environ) | dict(context.environment))
    jax_settings.set_for_process(context.settings)
    for place, digest in context.code.items():
        if digest_of_code(_look_up(place)) != digest:
            raise TrainingError(
                f"a worker has other code for {'.'.join(place)} than this process. If its file "
                "has changed, reload it here, and restart a Dask cluster; or use workers=1"
            )
    for place, pickled in context.data.items():
        # Equal data stays, so that whatever refers to it still does.
        if _picklable({place: _look_up(place)}).get(place) != pickled:
            setattr(_owner(place), _attribute(place), pickle.loads(pickled))
    for (library, name), pickled in context.registered.items():
        with contextlib.suppress(ImportError):  # The experiment may have no use for it.
            libraries.register(library, name, pickle.loads(pickled))
    if context.flags:
        libraries.set_flags(
            {name: pickle.loads(pickled) for name, pickled in context.flags.items()}
        )


class _Pickler(cloudpickle.Pickler):
    """Pickles absl's `FLAGS` by name, so that it stands for the worker's own flags."""

    def reducer_override(self, value: object) -> Any:
        if value is flags.FLAGS:
            return pkgutil.resolve_name, ("absl.flags:FLAGS",)
        return super().reducer_override(value)


def _dumps(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def _picklable(values: Mapping[Any, object]) -> dict[Any, bytes]:
    """Returns each value pickled, leaving out those that cannot be."""
    pickled = {}
    for name, value in values.items():
        with contextlib.suppress(Exception):  # Any object can be here, with any complaint.
            pickled[name] = _dumps(value)
    return pickled


def _is_imported(place: Place) -> bool:
    """Whether a worker gets a global by importing it. cloudpickle sends the rest by value."""
    module, name = place
    on_disk = getattr(sys.modules.get(module), "__file__", None)
    by_value = module == "__main__" or module in cloudpickle.list_registry_pickle_by_value()
    return bool(on_disk) and not by_value and _look_up(place) is not None and "<" not in name


def _has_plain_bytecode(module: str) -> bool:
    """Whether no import hook, such as pytest's, may have changed a module's bytecode here."""
    loader = getattr(sys.modules[module], "__loader__", None)
    return type(loader) is importlib.machinery.SourceFileLoader


def _is_code(value: object) -> bool:
    """Whether a value is a module, a class, a function or a descriptor, and so not data."""
    kinds = types.ModuleType | type | types.FunctionType
    return isinstance(value, kinds) or hasattr(type(value), "__get__")


def _owner(place: Place) -> object:
    """Returns the module or class that holds the place's value, or None if there is none."""
    module, dotted_name = place
    owner: object = importlib.import_module(module)
    for name in dotted_name.split(".")[:-1]:
        owner = getattr(owner, name, None)
    return owner


def _attribute(place: Place) -> str:
    _, dotted_name = place
    return dotted_name.rpartition(".")[2]


def _look_up(place: Place) -> object:
    return getattr(_owner(place), "__dict__", {}).get(_attribute(place))
