import signal

import pytest

from nori_bus.process.signals import handling, until_interrupted


def test_a_handler_lasts_for_its_block_and_skips_what_the_system_lacks():
    caught, before = [], signal.getsignal(signal.SIGUSR1)
    with handling(caught.append, "SIGUSR1", "SIGNONE"):
        signal.raise_signal(signal.SIGUSR1)
    assert (caught, signal.getsignal(signal.SIGUSR1)) == ([signal.SIGUSR1], before)


def test_a_hang_up_stays_ignored_under_nohup():
    caught, before = [], signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with handling(caught.append, "SIGHUP"):
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert caught == []


def test_sigterm_unwinds_a_tool_quietly():
    with until_interrupted():
        signal.raise_signal(signal.SIGTERM)
        pytest.fail("the block went on")
