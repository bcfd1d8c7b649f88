"""The machine of stops, against an account of its own: who had heard of which stop when each resume was given."""

import copy
import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from nori_bus import Latch, Receipt, Stop
from nori_bus.client.control import Control
from nori_bus.keys.access import ANYONE
from nori_bus.node.orders import Delivery
from nori_bus.wire import codec
from nori_bus.wire.limits import MAX_ENDED_STOPS, MAX_STANDING_STOPS
from nori_bus.wire.messages import Command, Obey
from nori_bus.wire.stops import Stops

ROBOTS, NODES = ("a", "b"), (0, 1)
STEPS = ("stop", "resume", "settle", "tick", "stop_at_robot", "resume_at_robot")
robots, nodes, places = st.sampled_from(ROBOTS), st.sampled_from(NODES), st.integers(0, 3)


@dataclass(eq=False)
class Wire:
    """One connection. Each message travels with the stops that its sender had heard of."""

    robot: "Robot"
    node: "Node"
    is_open: bool = True
    up: list = field(default_factory=list)
    down: list = field(default_factory=list)

    def send(self, frames):
        if isinstance(report := codec.decode_at_node(frames), Obey):
            self.up.append((report, set(self.robot.heard_of)))


class Node:
    """Stands in for the sockets too."""

    def __init__(self):
        self.delivery = Delivery(self)
        self.heard_of = {robot: set() for robot in ROBOTS}
        self.receipts = []

    def identity(self, peer):
        return ANYONE

    def send(self, peer, message):
        if isinstance(message, Receipt):
            self.receipts.append(message)
            return True
        peer.down.append((codec.decode_at_client(codec.encode(message)), set(self.heard_of[peer.robot.name])))
        return peer.is_open


class Robot:
    def __init__(self, name):
        self.name, self.latch, self.heard_of = name, Latch(confirms=True), set()
        self.controls = {number: Control(name) for number in NODES}
        for control in self.controls.values():
            control.latch = self.latch
        self.is_held = False  # what its loop last told the motors


class Lab(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.nodes, self.robots = [Node() for _ in NODES], {name: Robot(name) for name in ROBOTS}
        self.numbers = itertools.count()
        self.resumed = set()  # (robot, stop) for which a resume was given that knew of it
        self.held_since_order = {}  # the number of a stop -> the robots whose loops have held the motors since
        self.wires = []
        for robot, node in itertools.product(ROBOTS, NODES):
            self.cut(robot, node)

    @rule(node=nodes, named=st.sampled_from([["a"], ["b"], []]), action=st.sampled_from(["stop", "resume"]))
    def order_at_node(self, node, named, action):
        number, node = next(self.numbers), self.nodes[node]
        for robot in named or ROBOTS:
            if action == "stop":
                node.heard_of[robot].add((robot, number))
            else:
                self.resumed |= node.heard_of[robot]
        if action == "stop":
            self.held_since_order[number] = {name for name, robot in self.robots.items() if robot.is_held}
        node.delivery.issue("operator", ANYONE, Command(id=number, action=action, robots=named), 0.0)

    @rule(steps=st.lists(st.tuples(st.sampled_from(STEPS), robots, nodes), min_size=3, max_size=8))
    def busy_minute(self, steps):
        """The steps that make a long history, which single draws from all the rules would seldom line up."""
        for step, name, node in steps:
            if step in ("stop", "resume"):
                self.order_at_node(node, [name], step)
            elif step == "settle":
                self._settle()
            else:
                getattr(self, step)(name)
            self.no_motion_after_a_stop_without_a_resume_that_knew_of_it()

    @rule(name=robots)
    def stop_at_robot(self, name):
        self.robots[name].heard_of.add((name, next(self.numbers)))
        self.robots[name].latch.stop_here("a key")

    @rule(name=robots)
    def resume_at_robot(self, name):
        self.resumed |= self.robots[name].heard_of
        self.robots[name].latch.resume_here()

    @rule(name=robots)
    def tick(self, name):
        robot = self.robots[name]
        robot.is_held = (stop := robot.latch.stop) is not None
        robot.latch.confirm(stop)
        for held in self.held_since_order.values() if robot.is_held else ():
            held.add(name)

    @rule(name=robots, node=nodes)
    def report(self, name, node):
        control = self.robots[name].controls[node]
        control._report = None  # as when a ping is due
        control.on_turn(0.0)

    @rule(wire=st.integers(0, 5), place=places)
    def deliver_up(self, wire, place):
        """In any order, and from connections that the robot has left."""
        if waiting := [wire for wire in self.wires if wire.up][wire:][:1] or [w for w in self.wires if w.up][:1]:
            self._to_node(waiting[0], place % len(waiting[0].up))

    @rule(name=robots, node=nodes, place=places)
    def deliver_down(self, name, node, place):
        if down := self._wire(name, node).down:
            self._to_robot(name, node, place % len(down))

    @rule(name=robots, node=nodes)
    def exchange(self, name, node):
        self.report(name, node)
        while (wire := self._wire(name, node)).up:
            self._to_node(wire, 0)
        while wire.down:
            self._to_robot(name, node, 0)

    @rule(name=robots, node=nodes)
    def cut(self, name, node):
        control = self.robots[name].controls[node]
        if control.connection:
            control.connection.is_open = False
        control.on_down()
        control.connection = Wire(self.robots[name], self.nodes[node])
        self.wires.append(control.connection)

    @rule(node=nodes)
    def restart_node(self, node):
        self.wires = [wire for wire in self.wires if wire.node is not self.nodes[node]]
        self.nodes[node] = Node()
        for name in ROBOTS:
            self.cut(name, node)

    @rule(name=robots)
    def restart_robot(self, name):
        for node in NODES:
            self._wire(name, node).is_open = False
        self.robots[name] = Robot(name)
        for node in NODES:
            self.cut(name, node)

    @invariant()
    def no_motion_after_a_stop_without_a_resume_that_knew_of_it(self):
        for name, robot in self.robots.items():
            assert robot.latch.stop or robot.heard_of <= self.resumed
            for node in self.nodes:
                assert node.delivery.book.refusal(name) or node.heard_of[name] <= self.resumed

    @invariant()
    def an_acknowledged_stop_has_held_the_motors(self):
        for receipt in (receipt for node in self.nodes for receipt in node.receipts):
            if receipt.id in self.held_since_order:
                assert set(receipt.acknowledged) <= self.held_since_order[receipt.id]

    def teardown(self):
        """All ends settle, and then one resume at one end frees them all."""
        for wire in self.wires:
            while wire.up:
                self._to_node(wire, 0)
        settled = self._settle()
        assert all(len(set(ends)) == 1 for ends in settled)
        assert self._settle() == settled
        self.no_motion_after_a_stop_without_a_resume_that_knew_of_it()
        self.order_at_node(1, ["a"], "resume")
        self.resume_at_robot("b")
        assert self._settle() == [[None] * 3] * 2

    def _settle(self):
        for _, name, node in itertools.product(range(3), ROBOTS, NODES):
            self.exchange(name, node)
        ends = [
            [robot.latch.stop, *(node.delivery.book.orders(name).stop for node in self.nodes)]
            for name, robot in self.robots.items()
        ]
        return [[stop and stop.id for stop in stops] for stops in ends]

    def _wire(self, name, node):
        return self.robots[name].controls[node].connection

    def _to_node(self, wire, place):
        report, heard_of = wire.up.pop(place)
        wire.node.heard_of[report.robot] |= heard_of
        wire.node.send(wire, wire.node.delivery.hear(wire, report.robot, report, 0.0))

    def _to_robot(self, name, node, place):
        orders, heard_of = self._wire(name, node).down.pop(place)
        self.robots[name].heard_of |= heard_of
        self.robots[name].controls[node].on_message(orders, 0.0)


TestLab = Lab.TestCase
TestLab.settings = settings(max_examples=150, stateful_step_count=40)


@pytest.mark.parametrize("events", [7, pytest.param(1000, marks=pytest.mark.slow)])  # the second finds every state
def test_every_history_of_a_robot_and_two_nodes_is_safe(events):
    """Two stops, and any other events. A message may come late, and again."""
    links = [(0, 1), (1, 0), (0, 2), (2, 0)]  # end 0 is the robot

    def successors(ends, late, resumed, stops):
        def changed(at, change, heard_of):
            machine = copy.copy(ends[at][0])
            machine._standing, machine._ended = machine._standing.copy(), machine._ended.copy()
            change(machine)
            return (*ends[:at], (machine, ends[at][1] | heard_of), *ends[at + 1 :])

        def received(at, machine, heard_of):
            return changed(at, lambda own: own.merge(machine.standing, machine.ended), heard_of)

        for at, (_, heard_of) in enumerate(ends):
            stop = Stop(id=str(stops), by="someone")
            yield changed(at, lambda own, stop=stop: own.stop(stop), {stop.id}), late, resumed, stops + 1
            yield changed(at, Stops.resume, set()), late, resumed | heard_of, stops
            yield (*ends[:at], (Stops(), frozenset()), *ends[at + 1 :]), late, resumed, stops
        for sender, receiver in links:
            yield received(receiver, *ends[sender]), late, resumed, stops
            yield ends, (receiver, ends[sender]), resumed, stops
        if late:
            yield received(late[0], *late[1]), late, resumed, stops

    def gist(ends, late, resumed, stops):
        known = [*ends, late[1]] if late else ends
        described = [(frozenset(end._standing), frozenset(end._ended), heard_of) for end, heard_of in known]
        return *described, late and late[0], resumed, stops

    level, seen = [(((Stops(), frozenset()),) * 3, None, frozenset(), 0)], set()
    for _ in range(events):
        states = (state for before in level for state in successors(*before) if state[3] <= 2)
        level = [state for state in states if (key := gist(*state)) not in seen and not seen.add(key)]
        for ends, _, resumed, _ in level:
            assert all(machine.shown or heard_of <= resumed for machine, heard_of in ends)
    assert len(seen) > 15_000  # so the search did not end early


def test_the_machine_is_bounded_and_stays_stopped():
    stops = Stops()
    for number in range(10 * MAX_ENDED_STOPS):
        stops.merge([Stop(id=str(number), by="a robot that invents stops")], [])
        assert 1 <= len(stops.standing) <= MAX_STANDING_STOPS
    assert len(stops.ended) == MAX_ENDED_STOPS
