"""Finds the best curriculum for a metric, and scores it on fresh trials."""

import dataclasses
import math
from typing import TYPE_CHECKING

from absl import flags

import jaxcur
from jaxcur.cli import common
from jaxcur.curricula.stage import describe
from jaxcur.search.algorithms import ALGORITHMS, DEFAULT_BUDGET

if TYPE_CHECKING:
    from jaxcur.results.statistics import HeldOut
    from jaxcur.studies.find import Finding

ARGUMENT, COUNT = "EXPERIMENT", 1
_METRICS = "jumpstart, regret, regret_raw, max_return, time_to_threshold, weak_time_to_threshold"


def define(options: flags.FlagValues) -> None:
    flags.DEFINE_string("metric", "regret", f"One of {_METRICS}.", options)
    flags.DEFINE_string("algorithm", "parallel", f"One of {', '.join(ALGORITHMS)}.", options)
    text = "The parallel search's beam. By default, the number of source tasks."
    flags.DEFINE_integer("width", None, text, flag_values=options)
    text = (
        f"The most curricula to try. By default {DEFAULT_BUDGET}; the paper's searches have none."
    )
    flags.DEFINE_integer("budget", None, text, flag_values=options)
    flags.DEFINE_integer("search_seed", 0, "Seeds the search's own choices.", flag_values=options)
    flags.DEFINE_boolean("race", False, "Races the finalists on more trials.", options)
    common.define(options, "held_out_trials", *common.TRAINING_FLAGS, "json")


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    experiment = common.load(options, arguments[0])
    names = "metric", "algorithm", "width", "budget", "search_seed", "race", "held_out_trials"
    with (
        common.training(options, None) as settings,
        jaxcur.Evaluator(experiment, **settings) as evaluator,
    ):
        found = jaxcur.find_curriculum(
            evaluator, **{name: getattr(options, name) for name in names}
        )
    if not options.json:
        return _show(found, next(iter(evaluator.weights(options.metric))), experiment)
    record = dataclasses.asdict(found)
    record["history"] = [step._asdict() for step in found.history]
    if found.held_out:
        record["held_out"]["within_noise"] = found.held_out.within_noise
        record["held_out"]["verdict"] = found.held_out.verdict
    common.print_json(record)


def _show(found: "Finding", metric: str, experiment: "jaxcur.Experiment") -> None:
    from jaxcur.report.output import number, plain, with_interval

    if found.value == -math.inf:
        print("No curriculum reached the threshold in every trial. Lower it, or add episodes.")
    else:
        print(f"Best curriculum for {metric}: {describe(found.curriculum)}")
    print(f"Evaluated {found.evaluations:,} curricula ({found.agents:,} distinct agents).")
    if found.diverged:
        print(f"The weights diverged in {found.diverged:,} of them, which are not ranked.")
    header = ["", f"The search's {experiment.trials} trials"]
    rows = [
        ["This curriculum", number(found.value)],
        ["No curriculum", number(found.baseline)],
        ["Gain", number(found.value - found.baseline)],
    ]
    if fresh := found.held_out:
        header.append(f"{fresh.trials} fresh trials [95% interval]")
        rows[0].append(with_interval(fresh.value, fresh.interval))
        rows[1].append(with_interval(fresh.baseline, fresh.baseline_interval))
        rows[2].append(with_interval(fresh.gain, fresh.gain_interval))
    print("\n" + plain(header, rows if found.curriculum else rows[1:2]))
    if caveat := common.goal_caveat(experiment):
        print("\n" + caveat)
    elif found.tied and found.value > -math.inf:
        print("\nAll curricula that were tried tie, so none is better than another.")
    elif fresh and found.value > -math.inf:
        print("\n" + _verdict(found, fresh))


def _verdict(found: "Finding", fresh: "HeldOut") -> str:
    if not found.curriculum:
        return "No curriculum that was tried beats learning the final task directly."
    if math.isnan(fresh.value) or math.isnan(fresh.baseline):
        return "The weights diverged in some fresh trials, so the gain is unknown."
    if not math.isfinite(fresh.gain):
        return (
            f"{fresh.finite} fresh trials reached the threshold with this curriculum and "
            f"{fresh.baseline_finite} without. One miss makes a mean -inf, so the gain is unknown."
        )
    if fresh.verdict == "worse":
        return "On fresh trials this curriculum is worse than none: its win was luck."
    if fresh.within_noise:
        return "The gain over no curriculum is within the noise. Try more --trials, or --race."
    return "The gain over no curriculum holds on fresh trials."
