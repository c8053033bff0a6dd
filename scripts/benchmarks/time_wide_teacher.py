"""Prints as JSON the seconds that the default teacher takes on 4,096 tasks with 12 Spreads.

It uses public names alone, so that it runs on any checkout of jaxcur.
"""

import json
import time

import numpy as np

import jaxcur

BARE_DRAW = "NumPy's draw of as many uniform tasks"
_TASKS, _SPREADS = 4096, 12


def median_seconds(call: str, repeats: int) -> dict[str, float]:
    """Times a teacher's `call` and NumPy's draw in turn, so that they meet the same noise."""
    axes = {f"p{index}": jaxcur.Spread(0.5, 2.0) for index in range(_SPREADS)}
    teacher, rng = jaxcur.Teacher(axes), np.random.default_rng(0)
    scores, seconds = rng.integers(2, size=_TASKS), []
    for _ in range(repeats):
        started = time.perf_counter()
        tasks = getattr(teacher, call)(_TASKS)
        proposed = time.perf_counter()
        teacher.update(tasks, scores)
        del tasks  # Or the next call would pay for freeing them.
        updated = time.perf_counter()
        _ = {name: rng.uniform(0.5, 2.0, _TASKS) for name in axes}
        seconds.append([proposed - started, updated - started, time.perf_counter() - updated])
    names = [call, f"{call} and update", BARE_DRAW]
    return dict(zip(names, np.median(seconds, axis=0).tolist(), strict=True))


if __name__ == "__main__":
    print(json.dumps(median_seconds("propose", 10) | median_seconds("propose_arrays", 300)))
