"""Each trial of a comparison, in the shapes that rliable takes: [runs, tasks], with one task."""

import os
from typing import NamedTuple

import numpy as np

from jaxcur.files import output_folder
from jaxcur.results.csv_files import write_csv


class TrialData(NamedTuple):
    values: dict[str, dict[str, np.ndarray]]  # [trials, 1] by metric, and by teacher or curriculum
    steps: np.ndarray  # [points] of learning, in all tasks
    curves: dict[str, np.ndarray]  # [trials, 1, points] of the final task's return, or NaN

    def to_csv(self, folder: str | os.PathLike[str]) -> None:
        """Writes values.csv with a row for each trial, and curves.csv with one for each point."""
        path, tables = output_folder(folder), list(self.values.values())
        rows = (
            [name, trial, *(table[name][trial, 0].item() for table in tables)]
            for name, own in tables[0].items()
            for trial in range(len(own))
        )
        write_csv(path / "values.csv", ["name", "trial", *self.values], rows)
        points = (
            [name, trial, self.steps[point].item(), own[trial, 0, point].item()]
            for name, own in self.curves.items()
            for trial, point in np.argwhere(~np.isnan(own[:, 0])).tolist()
        )
        write_csv(path / "curves.csv", ["name", "trial", "steps", "return"], points)
