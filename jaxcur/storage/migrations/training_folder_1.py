"""Format 1 held only digests, which left out every setting that was at its default."""

from collections.abc import Mapping
from typing import Any

from jaxcur.storage.migrations.defaults import DEFAULTS, LATER_PPO_SETTINGS

_AGENTS = {"sarsa": "SarsaSettings", "ppo": "PpoSettings", "sb3": "Sb3Settings"}
_LOOP = {
    "teacher_steps": 8192,
    "teacher_episodes": 8,
    "evaluation_episodes": 20,
    "updates_between_evaluations": 4,
    "evaluation_growth": 0.05,
    "held_out_episodes": 100,
    "evaluation_share": None,
    "auto_explores": False,
}


def upgraded(old: Mapping[str, Any], asked: Any) -> Any:
    """Returns the fields of format 2.

    The chosen settings are taken from those `asked` for, since the digests refuse any that differ.
    Format 1 recorded neither code nor the order of the tasks, so those are taken on trust once.
    """
    agent = DEFAULTS.get(_AGENTS.get(asked.settings["agent.kind"], ""), {})
    settings = {f"agent.{k.rstrip('_')}": v for k, v in agent.items() if v is not None}
    settings = {name: list(v) if isinstance(v, tuple) else v for name, v in settings.items()}
    if asked.settings["agent.kind"] == "ppo":
        settings |= LATER_PPO_SETTINGS
    settings |= {f"loop.{name}": value for name, value in _LOOP.items()}
    settings |= {name: asked.settings[name] for name in asked.chosen}
    digests = {
        "the order of the tasks": asked.digests["the order of the tasks"],
        **old["experiment"],
    }
    return {**old, "experiment": digests, "settings": settings, "chosen": asked.chosen, "code": {}}
