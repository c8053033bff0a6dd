"""The bundled experiments. Kept apart from the loader, so that naming them imports no JAX."""

from pathlib import Path

BUNDLED_FOLDER = Path(__file__).parent / "bundled"
PAPER_SIZED = ("gridworld-12", "gridworld-7", "blockdude-9", "blockdude-18")
BUNDLED = (*PAPER_SIZED, "mountaincar")
STARTER = Path(__file__).parent / "starter.toml"
