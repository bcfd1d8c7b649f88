"""A folder with a policies file and checkpoints, and a node that serves it."""

import json
from functools import partial

import psutil

from nori_bus.node.policies.file import read_policies_file
from nori_bus.node.policies.settings import PolicySettings
from tests.support.bus import ThreadNode, eventually
from tests.support.commands import ROOT

KIND = "tests.support.weighted:Weighted"
STATE = {"shoulder": 10.0, "elbow": 80.0}


class Lab:
    """Each policy's checkpoint is the folder of its name."""

    def __init__(self, rig):
        self.rig, self.folder, self.file = rig, rig.folder, rig.folder / "policies.yaml"

    def save(self, folder, value, **weights):
        (self.folder / folder).mkdir(parents=True, exist_ok=True)
        (self.folder / folder / "weights.json").write_text(json.dumps({"value": value, **weights}, default=str))

    def declare(self, default=None, **policies):
        common = {"kind": KIND, "env": {"PYTHONPATH": str(ROOT)}, "max_age_s": 30, "max_skew_s": 30}
        listed = {name: {"model": name, **common, **more} for name, more in policies.items()}
        self.file.write_text(json.dumps({"version": 1, "default": default or next(iter(listed)), "policies": listed}))

    def serve(self, *, watches=False, **values):
        """With `values`, the checkpoints and the file are made first. It returns once nothing is loading."""
        for name, value in values.items():
            self.save(name, value)
        if values:
            self.declare(**{name: {} for name in values})
        read = partial(read_policies_file, self.file, PolicySettings(kind=""))
        self.node = ThreadNode(read, self.rig.keys, 0, watches=watches)
        self.rig.callback(self.node.close)
        return self._await_loading()

    def serve_as_process(self, *flags):
        self.node = self.rig.process("--policies", self.file, *flags)
        return self._await_loading()

    def client(self, name="arm1", **options):
        return self.rig.client(self.node, name, **options)

    def policy(self, name):
        return next((policy for policy in self.admin.stats(60).policies if policy.policy == name), None)

    def pids(self, name):
        return {version.version: version.pid for version in self.policy(name).versions}

    def _await_loading(self):
        self.admin = self.rig.client(self.node, "boss", "admin", ready=False)
        eventually(lambda: all(policy.status != "loading" for policy in self.admin.stats(60).policies), 120)
        return self


def act(bus, instruction="", **options):
    return bus.act(instruction, **{"state": STATE, "timeout_s": 60, **options})


def value(bus, **options):
    return float(act(bus, **options).actions[0, 0])


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
