"""Evaluates every curriculum up to the maximum length, and shows the best for each metric."""

import math
import time

from absl import flags

import jaxcur
from jaxcur.cli import common, search_options
from jaxcur.search.space import describe

ARGUMENT, COUNT = "EXPERIMENT", 1


def define(options: flags.FlagValues) -> None:
    common.define(options, *search_options.TRAINING_FLAGS, "json")


def run(options: flags.FlagValues, arguments: list[str]) -> None:
    from jaxcur.search.metrics import METRICS
    from jaxcur.search.studies.exhaustive import device_to_exhaust
    from jaxcur.text import plain, precise

    started = time.perf_counter()
    experiment = search_options.load_for_search(options, arguments[0]).experiment
    with search_options.training(options, None) as settings:
        settings["device"] = device_to_exhaust(experiment, options.device)
        with jaxcur.Evaluator(experiment, **settings) as evaluator:
            table = jaxcur.exhaust(evaluator)
    best = {name: table.best(name) for name in METRICS if name not in table.info.missing}
    diverged = sum(map(math.isnan, table.all_values("jumpstart")))
    seconds = time.perf_counter() - started
    if options.json:
        return common.print_json(
            {
                "curricula": len(table),
                "agents": table.agents,
                "diverged": diverged,
                "best": {
                    name: {"curriculum": c, "value": value, "tied": table.all_tie(name)}
                    for name, (c, value) in best.items()
                },
                "steps": evaluator.steps,
                "device": evaluator.device,
                "seconds": seconds,
            }
        )
    print(f"{len(table):,} curricula leave {table.agents:,} distinct agents.")
    print(f"Simulated {evaluator.steps:,} learning steps in {seconds:.1f} seconds.")
    if diverged:
        print(f"The weights diverged in {diverged:,} curricula, which are not ranked.")
    rows = []
    for name, (curriculum, value) in best.items():
        chosen = (
            "no curriculum reaches the threshold" if value == -math.inf else describe(curriculum)
        )
        chosen = "all curricula tie" if table.all_tie(name) and value > -math.inf else chosen
        baseline = table.values([()], name)[0]
        rows.append([name, precise(value), precise(baseline), "" if math.isnan(value) else chosen])
    print("\n" + plain(["Metric", "Best", "No curriculum", "Best curriculum"], rows))
    print("\nThe best of many is partly luck. `jaxcur reproduce` scores these on held-out trials.")
