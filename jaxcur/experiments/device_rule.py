"""Chooses between the CPU and a GPU, once for an experiment.

A GPU takes far longer over one step than a CPU does, and makes up for that by stepping many agents
at once. So the rule counts the agents that could train side by side. It reads no clock and no
store, and so gives the same answer every time.
"""

from collections.abc import Iterable

from jaxcur.errors import InputError, keyword
from jaxcur.learners.interface import BaseLearner
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.xla.device import DeviceChoice

DEVICES = ("auto", "cpu", "gpu")


def choose_device(
    asked: str | DeviceChoice, learner: BaseLearner, plans: Iterable[Plan | WholeStage], agents: int
) -> DeviceChoice:
    """Applies the rule, unless the user has named a device or the choice is made already.

    Args:
      asked: One of `DEVICES`, or an earlier choice.
      plans: The plans that the learner will follow.
      agents: How many agents could train side by side.

    Raises:
      InputError: If `asked` is no device, or one on which the learner cannot run.
    """
    if isinstance(asked, DeviceChoice):
        return asked
    name = keyword("device", asked, DEVICES)
    plans = list(plans)
    resources = learner.resources
    if name == "cpu":
        return DeviceChoice(wants_card=False, reason="as asked")
    if not resources.uses_accelerator and name == "gpu":
        raise InputError(
            "device: this experiment cannot train on a GPU, since jaxcur keeps environments in "
            "Python, Sarsa(λ) with vmapped=False and Stable-Baselines3 on the CPU; use the device "
            "cpu or auto, and for Stable-Baselines3's networks set `device` under [agent] instead"
        )
    if not resources.uses_accelerator:
        return DeviceChoice(wants_card=False, reason="which this learner or environment needs")
    if name == "gpu":
        return DeviceChoice(wants_card=True, reason="as asked", is_required=True)
    enough = max(map(resources.agents_worth_a_card, plans))
    if enough <= 1:
        return DeviceChoice(wants_card=True, reason="since even one such agent can keep it busy")
    reason = f"since {agents:,} of its agents can train at once, and a GPU pays from {enough:,}"
    return DeviceChoice(wants_card=agents >= enough, reason=reason, agents=agents)
