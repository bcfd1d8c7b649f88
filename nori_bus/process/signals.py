"""How commands take signals."""

import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn


@contextmanager
def handling(handler: Callable[[signal.Signals], object], *names: str) -> Iterator[None]:
    """For as long as the block runs. A signal that this system lacks is skipped, and so is SIGHUP under nohup."""
    with ExitStack() as stack:
        for number in (signal.Signals[name] for name in names if hasattr(signal, name)):
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                before = signal.signal(number, lambda caught, frame: handler(signal.Signals(caught)))
                stack.callback(signal.signal, number, before)
        yield


@contextmanager
def noticing(*names: str) -> Iterator[Callable[[], bool]]:
    """Whether one of these handled signals has come. Any thread may ask, even if no handler has been able to run."""
    numbers, seen = {signal.Signals[name] for name in names if hasattr(signal, name)}, set[int]()

    def has_come() -> bool:
        with suppress(OSError):  # nothing new, or the block has ended
            seen.update(reader.recv(4096))
        return not seen.isdisjoint(numbers)

    reader, writer = socket.socketpair()
    with reader, writer:
        reader.setblocking(False)
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        try:
            yield has_come
        finally:
            signal.set_wakeup_fd(before)


def interrupt(number: signal.Signals) -> NoReturn:
    """A handler that unwinds the stack, as Ctrl-C does."""
    raise KeyboardInterrupt


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM are the normal way out: the block is unwound, and the command succeeds."""
    with suppress(KeyboardInterrupt), handling(interrupt, "SIGINT", "SIGTERM"):
        yield
