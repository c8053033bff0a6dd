"""In format 2, `auto` did not remember its latest episodes."""

import numpy as np

from jaxcur.storage.archive import Arrays

_OF_AUTO = "method/model.covariance"  # A subclass has it too.


def upgraded(old: Arrays) -> dict[str, np.ndarray]:
    """Returns the arrays of format 3. Each `auto` gets no neighbourhood, and so acts as before."""
    prefixes = (name.removesuffix(_OF_AUTO) for name in old if name.endswith(_OF_AUTO))
    return {**old, **{f"{prefix}method/neighbourhood": np.array("none") for prefix in prefixes}}
