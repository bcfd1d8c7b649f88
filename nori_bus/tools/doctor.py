"""The checks of `nori-bus doctor`, from the key folder to a trial call. They end where going on tells nothing."""

import socket
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nori_bus.client.client import Client
from nori_bus.client.clock import ClockOffset
from nori_bus.errors import BusError, listing, suggestion
from nori_bus.keys.folder import key_files
from nori_bus.tools import fit, text, trial
from nori_bus.tools.fit import Finding
from nori_bus.wire.addresses import Address, default_keys, is_loopback
from nori_bus.wire.messages import Chunk, Description, State
from nori_bus.wire.meta import Meta
from nori_bus.wire.statistics import RobotStatistics

_PINGS = 20
_SLOW_S = 0.05
_REACH_S = 3.0
_STATE_WAIT_S = 1.0
_PAST_MATCHING = ("stale_input", "skewed_input", "model_error", "bad_output", "out_of_memory")
_NEW_BUNDLE = "on the node's machine, run `nori-bus keys add NAME --role robot --out BUNDLE`, and copy BUNDLE here"


@dataclass(frozen=True, kw_only=True)
class Doctor:
    node: str
    keys: Path | None
    insecure: bool
    policy: str | None = None
    robot: str | None  # None: each that publishes
    cameras: Mapping[str, str]
    may_call: bool
    timeout_s: float

    def findings(self) -> Iterator[Finding]:
        try:
            bus = self._client()
        except BusError as error:
            yield Finding.of("keys" if error.code == "bad_keys" else "settings", error)
            return
        with bus:
            try:
                description = bus.describe(min(self.timeout_s, _REACH_S))
                yield from self._of_keys(description, Address.parse(bus.address))
                yield from _of_link(bus, description)
                yield from fit.of_policy(description)
                if description.meta and "act" in description.meta.abilities:
                    yield from self._of_robots(bus, description, description.meta)
            except BusError as error:
                yield _why_unreached(error, Address.parse(bus.address))

    def _client(self, robot: str | None = None) -> Client:
        return Client(self.node, self.keys, robot, insecure=self.insecure, policy=self.policy)

    def _of_keys(self, node: Description, address: Address) -> Iterator[Finding]:
        folder = (self.keys or default_keys()).expanduser()
        if self.insecure or not folder.exists():
            reach = "this machine" if is_loopback(address.host) else "the network"
            problem = f"the node has no keys, so anyone on {reach} can read the cameras and steer the robots"
            yield Finding("warn", "keys", problem, "run `nori-bus keys init`, and start the node without --insecure")
            return
        yield Finding("ok", "keys", f"the node knows {folder} as {node.key} ({node.role})")
        for secret in key_files(folder, "*.key_secret"):
            if secret.stat().st_mode & 0o077 and folder.stat().st_mode & 0o011:
                yield Finding("warn", "keys", f"other users can read {secret}", f"chmod 600 {secret}")

    def _of_robots(self, bus: Client, node: Description, meta: Meta) -> Iterator[Finding]:
        stats = bus.stats()
        publishing = trial.publishing_robots(stats)
        if self.robot and node.role == "robot" and self.robot != node.key:
            problem = f"the robot key {node.key} cannot see or stand for {self.robot}"
            yield Finding("fail", "keys", problem, f"use the key of {self.robot}, or an admin's")
        elif self.robot and self.robot not in publishing:
            problem = f"{self.robot} has published no camera or state that this key may read"
            yield Finding(
                "fail", "robot", problem, f"start it, or check the name: {suggestion(self.robot, publishing)}"
            )
        elif not publishing:
            state = listing(meta.state_names) if meta.state_names else f"of {meta.state_dim} values"
            problem = f"no robot publishes yet; the policy wants cameras {listing(meta.cameras)} and state {state}"
            fix = "start the robot and run this again; `nori-bus robot --dry-run` checks one that is not running"
            yield Finding("warn", "robot", problem, fix)
        for name in [name for name in publishing if self.robot in (None, name)]:
            # Asked anew for each, since a trial call can take seconds.
            for robot in [robot for robot in bus.stats().robots if robot.robot == name]:
                yield from self._of_robot(bus, node, meta, robot)

    def _of_robot(self, bus: Client, node: Description, meta: Meta, robot: RobotStatistics) -> Iterator[Finding]:
        if robot.stopped_by is None:
            yield Finding("ok", "robot", robot.robot)
        else:
            problem = f"{robot.robot} was stopped by {robot.stopped_by}"
            yield Finding("warn", "robot", problem, f"once it is safe: nori-bus resume {robot.robot}")
        topic = fit.state_topic(meta, robot)
        state = _next_state(bus, topic.topic) if topic else None
        outcome, round_trip_s = None, 0.0
        if self.may_call and node.role != "viewer" and robot.stopped_by is None:
            outcome, round_trip_s = self._call(robot.robot, topic.topic.partition("/")[2] if topic else "state")

        findings = list(fit.of_cameras(node, meta, robot, self.cameras))
        if isinstance(outcome, Chunk):
            findings = _as_the_node_mapped(findings, outcome, lambda found: fit.of_cameras(node, meta, robot, found))
        elif outcome and outcome.code in _PAST_MATCHING:  # so the node has a map that we cannot see
            findings = [finding for finding in findings if finding[:2] != ("fail", "cameras")]
        findings += fit.of_joints(node, meta, topic, state)
        if isinstance(outcome, Chunk):
            findings += fit.of_chunk(outcome, round_trip_s)
            findings += fit.of_meaning(outcome, state)
        elif outcome and all(finding.level != "fail" for finding in findings):  # or it repeats what is said already
            findings.append(Finding.of("call", outcome))
        yield from findings

    def _call(self, robot: str, state_topic: str) -> tuple[Chunk | BusError, float]:
        with self._client(robot) as bus:
            try:
                bus.ping(self.timeout_s)  # connects, which is no part of a robot's round trip
                started_s, session = time.monotonic(), trial.new_session()
                chunk = bus.act(
                    session=session, cameras=self.cameras, state_topic=state_topic, timeout_s=self.timeout_s
                )
            except BusError as error:
                return error, 0.0
            return chunk, time.monotonic() - started_s


def _as_the_node_mapped(
    findings: list[Finding], chunk: Chunk, check: Callable[[Mapping[str, str]], Iterator[Finding]]
) -> list[Finding]:
    """The node may have a camera map that we cannot see. A chunk's sources, in the policy's order, show it."""
    parts = [source.topic.split("/") for source in chunk.sources]
    used, wanted = [part[2] for part in parts if part[1] in ("camera", "depth")], chunk.meta.cameras + chunk.meta.depths
    if len(used) == len(wanted):
        return list(check(dict(zip(wanted, used, strict=True))))
    if any(finding[:2] == ("fail", "cameras") for finding in findings):
        return [Finding("ok", "cameras", f"{listing(used)}, as the node maps them")]
    return findings


def _next_state(bus: Client, topic: str) -> State | None:
    with suppress(BusError), bus.subscribe(topic) as subscription:
        return subscription.get(_STATE_WAIT_S).state
    return None


def _of_link(bus: Client, node: Description) -> Iterator[Finding]:
    clock = ClockOffset()
    round_trips_s: list[float] = []
    while len(round_trips_s) < _PINGS and sum(round_trips_s) < _REACH_S:
        sent_s = time.monotonic()
        clock.add(sent_s, bus.ping().now_s, received_s := time.monotonic())
        round_trips_s.append(received_s - sent_s)
    median_s = statistics.median(round_trips_s)
    figures = f"{bus.address} answers in {text.duration(median_s)}, at worst {text.duration(max(round_trips_s))}"
    if median_s > _SLOW_S:
        yield Finding("warn", "link", figures, "use a cable or 5 GHz Wi-Fi, without power saving; check both CPUs")
    else:
        yield Finding("ok", "link", figures)

    if Address.parse(bus.address)._replace(port=node.pub_port).probe(_REACH_S):
        problem = f"port {node.pub_port} does not answer; only plain PUB sockets need it"
        yield Finding("warn", "link", problem, "if you use PUB sockets, open that port too")

    error_s = (clock.round_trip_s or 0.0) / 2
    figures = f"the node's monotonic clock is {clock.offset_s:+.4f} s from ours, to within {text.duration(error_s)}"
    if error_s > node.max_age_s / 10:
        problem = f"{figures}: too rough for an age limit of {node.max_age_s:g} s"
        yield Finding("warn", "clock", problem, "speed up the link, or raise the node's --max-age-s")
    else:
        yield Finding("ok", "clock", f"{figures}; ages are corrected for it")


def _why_unreached(error: BusError, address: Address) -> Finding:
    if error.code in ("bad_request", "unsupported") or "may call only" in error.message:
        return Finding.of("policy", error, "give --policy a name that `nori-bus policy list` shows")
    if error.code in ("unauthorized", "handshake_failed", "forbidden"):
        return Finding.of("keys", error, _NEW_BUNDLE)
    match address.probe(_REACH_S):  # ZeroMQ does not say why a connection failed
        case socket.gaierror() | UnicodeError():
            return Finding("fail", "link", f"there is no host {address.host}", "check the name, or give its IP address")
        case ConnectionRefusedError():
            bind = "" if is_loopback(address.host) else f" with --bind tcp://0.0.0.0:{address.port}"
            return Finding("fail", "link", f"nothing listens at {address}", f"start the node{bind}, or check --node")
        case OSError():
            fix = f"check that the machine is up and on this network, and open TCP port {address.port} in its firewall"
            return Finding("fail", "link", f"nothing gets through to {address}", fix)
    problem = f"something listens at {address}, but does not answer as a node"
    return Finding("fail", "link", problem, "check that this is the node's own port, and that the node is not paused")
