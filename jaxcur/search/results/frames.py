"""Results as pandas data frames."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from jaxcur.errors import import_extra
from jaxcur.search.stage import Curriculum

if TYPE_CHECKING:
    from pandas import DataFrame


def curricula_frame(
    curricula: Sequence[Curriculum], columns: Mapping[str, npt.ArrayLike]
) -> "DataFrame":
    """Returns a row for each curriculum, which stays a tuple so that it can be evaluated again."""
    about = {"curriculum": list(curricula), "length": list(map(len, curricula))}
    return import_extra("pandas", "pandas").DataFrame({**about, **columns})


def results_frame(
    curricula: Sequence[Curriculum], per_trial: Mapping[str, np.ndarray]
) -> "DataFrame":
    """Takes columns as [curricula, trials], and gives each trial a row."""
    trials = next(iter(per_trial.values())).shape[1]
    columns = {name: values.ravel() for name, values in per_trial.items()}
    repeated = [curriculum for curriculum in curricula for _ in range(trials)]
    return curricula_frame(repeated, {"trial": np.tile(range(trials), len(curricula)), **columns})
