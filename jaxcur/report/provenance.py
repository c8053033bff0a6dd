"""What a reader needs in order to repeat a measurement."""

import importlib.metadata
import platform
from pathlib import Path

import jax
import loky

import jaxcur


def environment() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "numpy")}
    devices = jax.local_devices()
    return {
        "jaxcur": jaxcur.__version__,
        **versions,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": f"{_processor()}, {loky.cpu_count()} cores",
        "devices": f"{len(devices)} × {devices[0].device_kind}",
    }


def _processor() -> str:
    # On Linux, `platform.processor` gives the architecture at best.
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
