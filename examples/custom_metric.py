"""Metrics of your own that balance jumpstart and regret: start well, and then learn fast."""

import numpy as np
from absl import app, flags, logging

import jaxcur

# The two have different scales: jumpstart is a return, and regret lies in [-1, 0].
MIX = {"jumpstart": 1 / 2700, "regret": 5}


def cautious(result: jaxcur.Result) -> np.ndarray:
    """Scores each trial by the worse of the two, so that neither can make up for the other."""
    start = (result.per_trial["jumpstart"] - 200) * MIX["jumpstart"]
    return np.minimum(start, result.per_trial["regret"] * MIX["regret"])


def main(argv):
    logging.set_verbosity(logging.WARNING)
    # Searches on one evaluator share their training.
    evaluator = jaxcur.Evaluator(jaxcur.load_experiment("gridworld-12", trials=flags.FLAGS.trials))
    for name, metric in [("Weighted mix", MIX), ("Own function", cautious)]:
        found = jaxcur.find_curriculum(evaluator, metric, "depth")
        print(f"{name}. Best curriculum: {found.curriculum}")
        print(
            f"Held-out trials: {found.held_out.value:.3f}, and "
            f"{found.held_out.baseline:.3f} without"
        )


if __name__ == "__main__":
    flags.DEFINE_integer("trials", 10, "Trials of each curriculum.")
    app.run(main)
