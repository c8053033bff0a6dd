"""Pools of levels. Farama's generators are slow, so each pool is drawn once and kept on disk."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import loky
import numpy as np
import platformdirs

from jaxcur.envs.minigrid import encoding, original
from jaxcur.envs.minigrid.needed_key import needed_keys
from jaxcur.envs.minigrid.original import Simplifications
from jaxcur.envs.minigrid.rules import Level, Levels
from jaxcur.errors import InputError, TrainingError
from jaxcur.files import output_folder, read_bytes, write_bytes
from jaxcur.parallel.processes import code_stamp, process_pool
from jaxcur.progress_bars import counted
from jaxcur.storage.archive import Archive, read_archive

_FORMAT = 1  # Raise this with any change to how a level is read from the original.
_SECONDS_WORTH_PROCESSES = 6  # They take two or three to start.


@dataclasses.dataclass(frozen=True, eq=False)
class Pool:
    """The levels of some seeds, before any door is opened or key handed over."""

    env: str
    arguments: Mapping[str, Any]
    simplifications: Simplifications  # Without those of `with_simplifications`.
    seeds: range

    @functools.cached_property
    def file(self) -> Path | None:
        """None where the user's own code has a part in the levels, since that may change."""
        if not original.constructor_of(self.env).__module__.startswith("minigrid."):
            return None
        values = original.constructor_values(self.env) | dict(self.arguments)
        parts = [_FORMAT, _versions(), original.constructor_of(self.env).__name__, values]
        try:
            text = json.dumps(
                [*parts, self.simplifications.model_dump(exclude_defaults=True), repr(self.seeds)],
                sort_keys=True,
                default=_class_name,
            )
        except TypeError:
            return None
        name = hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
        return platformdirs.user_cache_path("jaxcur") / "levels" / f"{name}.npz"

    def levels(self) -> Levels:
        if self.file:
            with contextlib.suppress(InputError):  # It is absent or damaged.
                header, arrays, _ = read_archive(read_bytes(self.file), "pool", ["pool"], _FORMAT)
                return Levels(pool=Level(**arrays), view=header["view"])
        made = original.make(self.env, self.arguments, self.simplifications)
        levels = original.generate(made, self.seeds)
        if self.file:
            header = {"kind": "pool", "format": _FORMAT, "view": levels.view}
            # The cache may be read-only or full.
            with contextlib.suppress(InputError, TrainingError):
                output_folder(self.file.parent)
                write_bytes(self.file, Archive(header, vars(levels.pool)).to_bytes())
        return levels


@functools.cache
def _versions() -> list[str]:
    return list(map(importlib.metadata.version, ("minigrid", "gymnasium", "numpy")))


def _class_name(value: object) -> str:
    if isinstance(value, type) and value.__module__.startswith("minigrid."):
        return value.__name__
    raise TypeError


def draw_ahead(pools: Iterable[Pool]) -> None:
    """Fills the cache, on all cores if the first pool shows that to be worth it."""
    missing = list({p.file: p for p in pools if p.file and not p.file.exists()}.values())
    if len(missing) < 3 or loky.cpu_count() == 1:
        return
    started = time.perf_counter()
    _draw(missing.pop(len(missing) // 2))
    if (time.perf_counter() - started) * len(missing) > _SECONDS_WORTH_PROCESSES:
        workers = process_pool(min(loky.cpu_count(), len(missing)), code_stamp(), cpu_only=True)
        drawn = workers.map(_draw, missing[::-1])  # The last are the slowest.
        list(counted(drawn, "Drawing pools of levels", len(missing)))


def _draw(pool: Pool) -> None:
    with contextlib.suppress(InputError):  # Whoever needs the pool meets it again.
        pool.levels()


def with_simplifications(levels: Levels, simplifications: Simplifications) -> Levels:
    """Does to a whole pool what `original.make` does to each level, so that one draw serves all."""
    pool, side = levels.pool, levels.pool.side
    cells, carried = np.array(pool.cells[0]), np.array(pool.carried[0])
    if simplifications.key_in_hand:
        grids = cells.reshape(-1, side, side)  # A view, so that changes reach `cells`.
        empty_handed = np.flatnonzero(carried == encoding.EMPTY)
        found, x, y = needed_keys(grids[empty_handed])
        rows = empty_handed[found]
        holders = grids[rows, x, y]
        held = holders >> encoding.CONTENTS_SHIFT
        carried[rows] = np.where(held > 0, encoding.cell(encoding.KEY, held - 1), holders)
        grids[rows, x, y] = encoding.EMPTY
    if simplifications.doors:
        is_door = encoding.kind_of(cells) == encoding.DOOR
        doors = cells[is_door]
        _, colours, _ = encoding.unpack(doors)
        prize = doors & encoding.PRIZE
        is_open = (simplifications.doors == "open") & (prize == 0)
        states = np.where(is_open, encoding.OPEN, encoding.CLOSED)
        cells[is_door] = encoding.cell(encoding.DOOR, colours, states) + prize
    changed = dataclasses.replace(pool, cells=cells[None], carried=carried[None])
    return Levels(pool=changed, view=levels.view)
