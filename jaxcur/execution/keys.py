"""What a stored result is filed under."""

from jaxcur.domains.blockdude import BlockDude, DudeState
from jaxcur.domains.gridworld import GridWorld
from jaxcur.domains.gymnax_adapter import Gymnax
from jaxcur.domains.mountaincar import MountainCar
from jaxcur.domains.task import Task
from jaxcur.execution.fingerprint import Fields, fingerprint
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.kinds import kind_of

# Listed by hand, so that a new field changes no key by accident.
_FIELDS: Fields = {
    Task: ["name", "domain", "episodes", "max_steps", "variables"],
    GridWorld: ["cells", "size", "start", "treasure", "rewards", "hazards", "fire_slots", "slip"],
    BlockDude: ["cells", "size", "start", "exit", "ground", "edges"],
    DudeState: ["position", "facing", "holding", "blocks"],
    MountainCar: ["power", "gravity", "goal"],
    Gymnax: ["env", "params"],
}


def experiment_key(experiment: Experiment) -> str:
    """The name, the maximum length and the number of trials change no trial's result."""
    version = kind_of(experiment.agent).version
    parts = [version, experiment.tasks, experiment.final, experiment.seed, experiment.metrics]
    parts += [experiment.learner] if experiment.learner else [experiment.agent, experiment.transfer]
    return fingerprint(parts, _FIELDS)
