"""Judges an episode that was played or replayed as an experiment's training would."""

import math
from collections.abc import Mapping
from typing import Any

from jaxcur.envs.domain_keys import own_value
from jaxcur.experiments.experiment import Experiment
from jaxcur.experiments.variants import read_axes
from jaxcur.teachers.scores import Episode, own_scores, score_function


class EpisodeSuccess:
    """Call it with an episode for its success from 0 to 1, or NaN where nothing defines that.

    `success` under `[metrics]` decides, and otherwise the environment. An episode's `task` needs
    only the axes on which it differs from the final task.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._function = score_function(experiment.metrics.success)
        self._final_values = _final_values(experiment) if self._function else {}

    def __call__(self, episode: Episode) -> float:
        if self._function is None:
            return episode.success
        episode = episode._replace(task={**self._final_values, **(episode.task or {})})
        return float(own_scores(self._function, [episode])[0])


def _final_values(experiment: Experiment) -> Mapping[str, Any]:
    """Returns the final task's value on each axis of the experiment's family."""
    final = experiment.by_name[experiment.finals[0]]
    if not final.has_axes:
        return {"task": final.name}
    values = {}
    for each in read_axes(final):
        # A choice need not list the task's own value, and then has NaN in its place.
        if isinstance(each.own, float) and math.isnan(each.own):
            values[each.key] = own_value(final.domain, final.make, each.key)
        else:
            values[each.key] = each.own
    return values
