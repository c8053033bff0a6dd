import contextlib
import os
import threading

from jaxcur.parallel.processes import SpareProcess


def test_a_spare_process_takes_a_call_only_if_it_can():
    lock = threading.Lock()
    with contextlib.closing(SpareProcess("json")) as spare:
        spare._imported.result()
        assert spare.start(os.getpid)() != os.getpid()
        assert spare.start(lambda: lock and os.getpid())() == os.getpid()  # It cannot be sent.
    with contextlib.closing(SpareProcess("no_such_module")) as spare:
        assert spare.start(os.getpid)() == os.getpid()
