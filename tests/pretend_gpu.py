"""Runs a command or a script as on a machine with a GPU, for which a second CPU device stands in.

python tests/pretend_gpu.py search gridworld-7
python tests/pretend_gpu.py script.py
"""

import runpy
import sys

import jax

jax.config.update("jax_num_cpu_devices", 2)
CPU, CARD = jax.devices()


def _asked_by_jaxcur():
    return sys._getframe(2).f_globals["__name__"].startswith(("jaxcur", "__main__"))


def _platform(device):
    return "gpu" if device is CARD and _asked_by_jaxcur() else "cpu"


def _local_devices(backend=None):
    return [CPU] if backend == "cpu" else [CARD]


jax.Device.platform = property(_platform)
jax.Device.memory_stats = lambda device: {"bytes_limit": 60 * 2**30} if device is CARD else None
jax.local_devices = _local_devices

if __name__ == "__main__":
    if sys.argv[1].endswith(".py"):
        sys.argv = sys.argv[1:]
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        from jaxcur.cli.main import main

        main()
