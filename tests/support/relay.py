"""A TCP relay on loopback that can be far, narrow, and fail as a real link does."""

import contextlib
import queue
import socket
import threading
import time


class Relay:
    """Dial `address` to reach the local `port`. Like `ssh -L`, it accepts and hangs up while nothing listens there.

    `round_trip_s` and `bytes_per_s` may be set at any time. Half of the round trip is spent each way, bytes keep
    their order, and a new connection pays one more round trip, as TCP's own handshake does. All connections share
    `bytes_per_s`, in each direction.
    """

    def __init__(self, port, bytes_per_s=None, *, round_trip_s=0.0):
        self.bytes_per_s = bytes_per_s
        self.round_trip_s = round_trip_s
        self.accepted = 0  # connections so far
        self.overheard = bytearray()  # the first megabyte
        self._port = port
        self._is_refusing = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = []
        self._silenced = set()
        self._flowing = threading.Event()
        self._flowing.set()
        self._lock = threading.Lock()
        self._free_at_s = {"up": 0.0, "down": 0.0}
        self._starts = {}  # a socket whose carrier has not begun -> its direction, and when its first byte may leave
        threading.Thread(target=self._accept, daemon=True).start()

    def go_silent(self):
        """Swallow all that the present connections carry, without closing them. New ones work."""
        self._silenced.update(self._sockets)

    def pause(self):
        """Hold everything back, as full buffers do, until `flow`."""
        self._flowing.clear()

    def flow(self):
        self._flowing.set()

    def hang_up(self):
        """Close the present connections, and lose what they carry. New ones work."""
        for sock in list(self._sockets):
            _shut(sock)

    @contextlib.contextmanager
    def cut(self):
        """The present connections are closed, and new ones get no answer until the block ends."""
        self.pause()
        try:
            self.hang_up()
            yield
        finally:
            self.flow()

    @contextlib.contextmanager
    def refusing(self):
        """The present connections work, and new ones are hung up on."""
        self._is_refusing = True
        try:
            yield
        finally:
            self._is_refusing = False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._flowing.set()
        for sock in (self._listener, *self._sockets):
            _shut(sock)
            sock.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.accepted += 1
                if self._is_refusing:
                    near.close()
                    continue
                try:
                    far = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    threading.Timer(self.round_trip_s, near.close).start()
                    continue
                self._sockets += [near, far]
                start_s = time.monotonic() + self.round_trip_s
                self._starts.update({near: ("up", start_s), far: ("down", start_s)})
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=(source, sink), daemon=True).start()

    def _carry(self, source, sink):
        """Returns once `source` has ended, and all that it sent is delivered."""
        direction, start_s = self._starts.pop(source)
        on_the_way = queue.SimpleQueue()
        deliverer = threading.Thread(target=self._deliver, args=(on_the_way, source, sink), daemon=True)
        deliverer.start()
        with contextlib.suppress(OSError):
            while deliverer.is_alive() and (data := source.recv(16384 if self.bytes_per_s else 2**18)):
                self._flowing.wait()
                if len(self.overheard) < 2**20:
                    self.overheard += data
                if bytes_per_s := self.bytes_per_s:
                    self._squeeze(direction, len(data) / bytes_per_s)
                on_the_way.put((max(time.monotonic(), start_s) + self.round_trip_s / 2, data))
        on_the_way.put((time.monotonic() + self.round_trip_s / 2, b""))
        deliverer.join()

    def _squeeze(self, direction, takes_s):
        with self._lock:
            # Counted from a little back, so that sleeping too long does not narrow the link further.
            done_s = self._free_at_s[direction] = max(self._free_at_s[direction], time.monotonic() - 0.001) + takes_s
        _sleep_until(done_s)

    def _deliver(self, on_the_way, source, sink):
        with contextlib.suppress(OSError):
            while True:
                due_s, data = on_the_way.get()
                _sleep_until(due_s)
                if not data:
                    break
                self._flowing.wait()
                if source not in self._silenced:
                    sink.sendall(data)
        if source not in self._silenced:
            _shut(sink)


def _sleep_until(time_s):
    if (left_s := time_s - time.monotonic()) > 0:
        time.sleep(left_s)


def _shut(sock):
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
