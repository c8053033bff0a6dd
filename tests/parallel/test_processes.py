import contextlib
import os
import sys
import threading

import pytest

from jaxcur.parallel.processes import SpareProcesses


def test_a_spare_process_takes_a_call_only_if_it_can():
    lock = threading.Lock()
    with contextlib.closing(SpareProcesses()) as spare:
        assert spare.start("os:getpid")() == os.getpid()
        spare.prepare(1, "os:getpid")
        spare._warm_ups[0].result()
        assert spare.start("os:getpid")() != os.getpid()
        assert spare.start("builtins:id", lock)() == id(lock)  # It cannot be sent.
    with contextlib.closing(SpareProcesses()) as spare:
        spare.prepare(1, "no_such_module:f")
        assert spare._warm_ups[0].exception()
        assert spare.start("os:getpid")() == os.getpid()


def refuse_the_usual_priority():
    assert os.sched_getscheduler(0) == os.SCHED_IDLE


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has priorities for threads.")
def test_a_spare_process_gives_way_only_while_it_gets_ready():
    with contextlib.closing(SpareProcesses()) as spare:
        spare.prepare(1, f"{__name__}:refuse_the_usual_priority")
        spare._warm_ups[0].result()
        assert spare.start("os:getpid")() != os.getpid()
        assert spare.start("os:sched_getscheduler", 0)() == os.sched_getscheduler(0)
