import gc
import logging
import os
import sys

import psutil
import pytest
from hypothesis import HealthCheck, settings

from tests.support.bus import Rig
from tests.support.opengl import why_no_opengl

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure():
    """Gives up an inherited real-time priority. With no time slices, onnxruntime's threads can spin for minutes."""
    if sys.platform == "linux" and os.sched_getparam(0).sched_priority:
        for thread in psutil.Process().threads():
            os.sched_setscheduler(thread.id, os.SCHED_OTHER, os.sched_param(0))


def pytest_collection_finish():
    """Every library is imported by now. Searching all that for garbage would pause a test for a second each time."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _no_personal_settings(tmp_path_factory):
    """The developer's own keys and variables must not reach the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("NORI_", "MOLMOACT_"))]:
            patch.delenv(name)
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(autouse=True)
def _no_internal_errors():
    """The node and the client log a bug of their own and carry on. A test must not."""
    errors = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: errors.append(handler.format(record))
    loggers = [logging.getLogger(name) for name in ("nori_bus.node.server", "nori_bus.client.link")]
    for logger in loggers:
        logger.addHandler(handler)
    yield
    for logger in loggers:
        logger.removeHandler(handler)
    assert not errors, errors[0]


@pytest.fixture
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        yield rig


@pytest.fixture
def opengl():
    if why := why_no_opengl():
        pytest.skip(why)
