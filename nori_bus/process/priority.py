"""Real-time priority for one thread, so that it need not wait for a core when it wakes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nori_bus.errors import BusError

_PRIORITY = 10  # below the kernel's interrupt threads and ros2_control's loop, which are at 50


@contextmanager
def realtime_priority() -> Iterator[None]:
    """For this thread alone. The threads and processes that it starts get the ordinary priority."""
    if sys.platform != "linux":
        raise BusError("bad_setting", "--realtime works only on Linux")
    policy, parameters = os.sched_getscheduler(0), os.sched_getparam(0)
    if parameters.sched_priority:  # real-time already, as under chrt: ours may be lower, with no way back up
        yield
        return
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(_PRIORITY))
    except PermissionError:
        raise BusError(
            "bad_setting",
            f"--realtime is not permitted: give this user an rtprio of {_PRIORITY} in /etc/security/limits.conf "
            f"and log in again, or give the service LimitRTPRIO={_PRIORITY}",
        ) from None
    try:
        yield
    finally:
        os.sched_setscheduler(0, policy | os.SCHED_RESET_ON_FORK, parameters)  # only root may clear that flag
