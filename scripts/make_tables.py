"""Rewrites the precomputed tables in the package. Each commit of them adds megabytes to git."""

from absl import app, logging

import jaxcur
from jaxcur.experiments.names import BUNDLED_FOLDER, PAPER_SIZED


def main(argv: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    for name in argv[1:] or PAPER_SIZED:
        table = jaxcur.exhaust(jaxcur.load_experiment(name, transfer="layerwise"))
        table.save(BUNDLED_FOLDER / f"{name}.npz")
        print(f"{name}: {len(table):,} curricula, {table.agents:,} distinct agents")


if __name__ == "__main__":
    app.run(main)
