"""Writes what searches' choices are really worth into results/searches.

Arguments choose among its parts: minigrid, and authors, which takes 45 minutes.
"""

from pathlib import Path

import loky
from absl import app, flags, logging

import jaxcur
from jaxcur.experiments.names import PAPER_SIZED

RESULTS = Path(__file__).parent.parent / "results" / "searches"
_TRIALS = 110


def minigrid() -> object:
    searches = "auto", "random", "parallel", "surrogate", "tpe"
    options = {
        "tables": ["minigrid-doorkey"],
        "metrics": ["regret"],
        "shares": (0.05, 0.1, 0.2, 0.5),
    }
    return jaxcur.compare(searches, view="value", seeds=100, out=RESULTS / "minigrid", **options)


def authors() -> object:
    folder, tables = Path(flags.FLAGS.tables), []
    for name in PAPER_SIZED:
        if not (folder / f"{name}.npz").exists():
            path = Path(flags.FLAGS.reference, f"{name}.toml")
            experiment = jaxcur.load_experiment(path, transfer="layerwise", trials=_TRIALS)
            jaxcur.exhaust(experiment).save(folder / f"{name}.npz")
        tables.append(folder / f"{name}.npz")
    options = {"tables": tables, "shares": (0.1, 0.2, 0.5, 1), "workers": loky.cpu_count()}
    searches = "auto", "random", "parallel", "surrogate"
    return jaxcur.compare(searches, view="value", seeds=40, out=RESULTS / "authors", **options)


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    parts = {"minigrid": minigrid} | ({"authors": authors} if flags.FLAGS.reference else {})
    for name in argv[1:] or parts:
        print(parts[name]())


if __name__ == "__main__":
    flags.DEFINE_string("reference", None, "A folder with the authors' four experiments.")
    flags.DEFINE_string("tables", ".", "A folder that keeps their tables, of some 50 MB each.")
    app.run(main)
