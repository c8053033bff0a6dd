"""In format 2, `auto` did not remember its latest episodes."""

import numpy as np

from jaxcur.storage.archive import Arrays

_OF_AUTO = "method/model.covariance"  # A subclass has it too.


def upgraded(old: Arrays) -> dict[str, np.ndarray]:
    """Each `auto` among the arrays goes on without a neighbourhood, and so as it would have."""
    prefixes = (name.removesuffix(_OF_AUTO) for name in old if name.endswith(_OF_AUTO))
    return {**old, **{f"{prefix}method/neighbourhood": np.array("none") for prefix in prefixes}}
