"""Real rclpy, kept from every other machine and program: its own loopback, and its own shared memory."""

import base64
import json
import os
import shutil
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from pathlib import Path

from tests.support.bus import eventually
from tests.support.commands import PATIENCE_S, ROOT, Child

ROS_PYTHON = ROOT / ".venv-ros/bin/python"

_AS_USER = [] if sys.platform != "linux" or os.geteuid() == 0 else ["--user"]
_SPACES = [*_AS_USER, "--net", "--ipc", "--mount"]
_UNSHARE = ["unshare", *_SPACES, *["--map-root-user"] * bool(_AS_USER), "sh", "-c"]
_SET_UP = "ip link set lo up && mount -t tmpfs tmpfs /dev/shm"
_VARIABLES = {
    "PYTHONPATH": os.pathsep.join(str(ROOT / folder) for folder in ("", "bridges", "foreign")),
    "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
    "OMP_NUM_THREADS": "1",
}


@cache
def why_no_ros():
    if not ROS_PYTHON.exists():
        return "there is no .venv-ros: `make test-slow` makes it, on Linux for x86-64"
    has_tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    if not has_tools or subprocess.run([*_UNSHARE, _SET_UP], capture_output=True).returncode:
        return "network namespaces cannot be made here"
    return None


class Island(ExitStack):
    """A network namespace with nothing but a loopback, and the processes in it."""

    def __init__(self, folder):
        super().__init__()
        self._variables = {**_VARIABLES, "ROS_HOME": str(folder), "XDG_CONFIG_HOME": str(folder)}
        command = [*_UNSHARE, f"{_SET_UP} && echo up && exec cat"]
        self._holder = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert self._holder.stdout.readline() == b"up\n"

    def argv(self, *command):
        keep = ["--preserve-credentials"] * bool(_AS_USER)
        variables = [f"{name}={value}" for name, value in self._variables.items()]
        enter = [shutil.which("nsenter"), f"--target={self._holder.pid}", *_SPACES, *keep, f"--wd={ROOT}"]
        return [*enter, "env", *variables, *map(str, command)]

    def start(self, *command):
        return self.enter_context(Child(*self.argv(*command)))

    def node(self, *arguments, keys=None):
        """On the test's own Python, as a model's machine would run it."""
        security = ["--keys", keys] if keys else ["--insecure"]
        return self.start(sys.executable, "-m", "nori_bus", "node", *security, *arguments)

    def robot(self, *arguments):
        return self.start(ROS_PYTHON, "-m", "nori_bus", "robot", "--driver", "ros2", "--insecure", *arguments)

    def run(self, *command):
        return subprocess.run(self.argv(*command), capture_output=True, text=True, timeout=PATIENCE_S)

    def mock(self, **make_up):
        return self.enter_context(MockRobot(self, make_up))


class MockRobot(AbstractContextManager):
    """Our end of `ros_robot.py`. `heard` has what it was told, by topic."""

    def __init__(self, island, make_up):
        self.heard, self._lock = defaultdict(list), threading.Lock()
        command = island.argv(ROS_PYTHON, Path(__file__).with_name("ros_robot.py"))
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self._send(make_up)
        self.until(lambda: self.heard["ready"])

    def do(self, order, **arguments):
        self._send({"do": order, **arguments})

    def until(self, condition):
        def check():
            assert self._process.poll() is None, "the mock robot has ended"
            return condition()

        return eventually(check, PATIENCE_S)

    def next(self, topic, count=1):
        """The next messages that it hears there."""
        heard, first = self.heard[topic], len(self.heard[topic])
        return self.until(lambda: len(heard) >= first + count and heard[first : first + count])

    def call(self, service):
        first = len(self.heard[service])
        self.do("call", service=service)
        return self.until(lambda: self.heard[service][first:])[0]

    def __exit__(self, *exception):
        self._process.kill()
        self._reader.join()
        self._process.stdout.close()
        self._process.wait()

    def _send(self, fields):
        with self._lock:
            print(json.dumps(fields), file=self._process.stdin, flush=True)

    def _read(self):
        for line in self._process.stdout:
            if line.startswith("{") and line.endswith("\n"):  # Fast DDS logs here too
                fields = json.loads(line)
                self.heard[fields.pop("on")].append(fields)


def frame(encoding, content, padding=0):
    """For a mock robot: an array is an Image, and a file's bytes are a CompressedImage."""
    if isinstance(content, bytes):
        return {"encoding": encoding, "data": base64.b64encode(content).decode()}
    data = base64.b64encode(content.tobytes()).decode()
    return {"encoding": encoding, "data": data, "shape": content.shape[:2], "padding": padding}


def controller(name, joints, kind="Float64MultiArray", **fields):
    """With the topic that ros2_control gives it."""
    ending = {"Float64MultiArray": "commands", "JointTrajectory": "joint_trajectory"}[kind]
    return {
        "name": name,
        "topic": f"/{name}/{ending}",
        "kind": kind,
        **({"joints": joints} if joints else {}),
        **fields,
    }
