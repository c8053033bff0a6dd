"""Earlier releases gave a run another key if the program happened to have imported gymnax.

That affected each task with an id that gymnax has too, such as Gymnasium's Pendulum-v1.
"""

import sys
from collections.abc import Callable, Sequence

from jaxcur.storage.keys import StoreKeys


def keys_in_use(keys: StoreKeys, has_any: Callable[[Sequence[bytes]], bool]) -> StoreKeys:
    """Returns the earlier keys if a store holds results under them, and otherwise `keys`.

    Args:
      keys: The experiment's keys.
      has_any: Says whether the store has a run under any of some keys.
    """
    if keys.with_gymnax or not keys.is_lasting or "gymnax" not in sys.modules:
        return keys
    earlier = StoreKeys(keys.inputs, with_gymnax=True)
    first_stages = [(stage,) for stage in keys.inputs.stages]
    differing = set(map(earlier.key_of, first_stages)) - set(map(keys.key_of, first_stages))
    return earlier if differing and has_any(list(differing)) else keys
