"""Rewrites the precomputed tables in the package. Each commit of them adds megabytes to git.

The paper's four take two minutes on two cores, and minigrid-doorkey a quarter of an hour.
"""

from absl import app, logging

import jaxcur
from jaxcur.experiments.names import BUNDLED_FOLDER, TABULATED


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    for name in argv[1:] or TABULATED:
        table = jaxcur.exhaust(jaxcur.load_experiment(name, transfer="layerwise", trials=10))
        table.save(BUNDLED_FOLDER / f"{name}.npz")
        print(f"{name}: {len(table):,} curricula, {table.agents:,} distinct agents")


if __name__ == "__main__":
    app.run(main)
