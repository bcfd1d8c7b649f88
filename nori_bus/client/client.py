"""`Client`: the one object that a robot, a bridge or a tool needs. docs/client.md is its guide."""

import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import zmq
from msgspec.structs import replace

from nori_bus.client.caller import AnswerT, Caller
from nori_bus.client.commands import Commands
from nori_bus.client.connection import Destination
from nori_bus.client.control import Control
from nori_bus.client.credentials import find_credentials
from nori_bus.client.deadline import Deadline
from nori_bus.client.inputs import DepthsLike, ImagesLike, PastStep, StateLike, to_inputs, to_state
from nori_bus.client.latch import Latch
from nori_bus.client.link import Link
from nori_bus.client.publisher import Publisher
from nori_bus.client.readiness import wait_ready
from nori_bus.client.route import Route
from nori_bus.client.subscription import Subscriber, Subscription
from nori_bus.errors import BusError
from nori_bus.keys.access import ANYONE
from nori_bus.wire import addresses, topics
from nori_bus.wire import messages as m
from nori_bus.wire.cautions import UNDERSTANDS_ACTION_KINDS
from nori_bus.wire.codec import UNDERSTOOD
from nori_bus.wire.depth import Depth, DepthEncoding, DepthLike
from nori_bus.wire.images import JPEG_QUALITY, Encoding, Image, ImageLike, shrunk
from nori_bus.wire.limits import MAX_TIMEOUT_S
from nori_bus.wire.meta import Meta

_REACH_S = 5.0


class Client:
    """A connection to one node that mends itself. Every method is safe from any thread.

    `address` and `keys` default to NORI_BUS_NODE and NORI_BUS_KEYS, and `robot` to the key's name. `policy` is the
    one that methods mean when they name none; without it, that is the node's default.
    """

    def __init__(
        self,
        address: str | None = None,
        keys: str | os.PathLike[str] | None = None,
        robot: str | None = None,
        *,
        insecure: bool = False,
        policy: str | None = None,
    ) -> None:
        node = addresses.Address.parse(address or addresses.default_address())
        credentials = find_credentials(node, keys, insecure)
        self.address = str(node)
        self.robot = topics.check_name(robot or (credentials or ANYONE).name, "robot")
        self._link = Link(Destination(zmq.Context(), node, credentials))
        self._route = self._link.destination.route
        self._control = Control(self.robot)
        self.policy = policy or ""
        self._publisher = Publisher(self._control)
        self.sender = self._publisher.sender  # as in `Source.sender`: tells our own messages from another's
        self._link.add(self._control)
        self._link.add(self._publisher)
        self._link.chores.append(partial(_follow_round_trip, self._control, self._route))
        self._caller = Caller(self._link)
        self._commands = Commands(self._caller, self._route)
        self._close = weakref.finalize(self, _shut_down, self._link, self._publisher, self._caller, os.getpid())

    def close(self) -> None:
        """Wait briefly until the node has all that was published, and hang up. It also runs at exit."""
        self._close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # The node

    @property
    def policy(self) -> str:
        """Empty for the node's default. It can be set."""
        return self._control.policy

    @policy.setter
    def policy(self, name: str) -> None:
        self._control.policy = name and topics.check_name(name, "policy")

    @property
    def description(self) -> m.Description | None:
        """The node's last word on what a new session gets, with no wait. None while it is out of reach."""
        return self._control.description

    @property
    def has_orders(self) -> bool:
        """Whether, since `obey` and on the present connection, the node has said what this robot's orders are."""
        return self._control.has_orders

    @property
    def link_error(self) -> BusError | None:
        """Why the node or its policy is out of reach. None while it is not, and until the first attempt has ended."""
        return (self._control.failure or self._control.refusal) if self._route.address else self._route.failure

    @property
    def round_trip_s(self) -> float | None:
        """Of the latest ping. None while the node is out of reach."""
        return self._control.clock.last_round_trip_s

    def describe(self, timeout_s: float = 5.0, *, policy: str | None = None) -> m.Description:
        return self._describe(policy, Deadline(timeout_s, self._route))

    def ping(self, timeout_s: float = 5.0) -> m.Pong:
        """The node's status and monotonic clock: the least that a round trip can carry."""
        return self._inquire(m.Ping, m.Pong, Deadline(timeout_s, self._route))

    def stats(self, timeout_s: float = 5.0) -> m.Statistics:
        """The node's queue, and the topics and calls of each robot that this key may read."""
        return self._inquire(m.Stats, m.Statistics, Deadline(timeout_s, self._route))

    def wait_ready(self, timeout_s: float = 60.0, *, policy: str | None = None) -> Meta:
        """Wait until the model is warm and topics get through. Wrong keys and a failed load raise at once."""
        describe = partial(self._describe, policy)
        return wait_ready(describe, self._link, self._control, self._publisher, self.robot, timeout_s)

    def _inquire(self, kind: type[m.Inquiry], expected: type[AnswerT], deadline: Deadline) -> AnswerT:
        return self._caller.ask(partial(kind, understands=UNDERSTOOD), expected, deadline)

    def _describe(self, policy: str | None, deadline: Deadline) -> m.Description:
        request = partial(m.Describe, understands=UNDERSTOOD, policy=self._named(policy))
        return self._caller.ask(request, m.Description, deadline)

    def _named(self, policy: str | None) -> str:
        return self.policy if policy is None else policy and topics.check_name(policy, "policy")

    # Topics

    def publish_image(
        self,
        camera: str,
        image: ImageLike,
        *,
        encoding: Encoding = "jpeg",
        quality: int = JPEG_QUALITY,
        max_side_px: int | None = None,
        captured_s: float | None = None,
    ) -> int:
        """An HWC uint8 RGB array, or JPEG bytes, which go on untouched. Returns the sequence number.

        `captured_s` is on `time.monotonic()`, and defaults to now. `max_side_px` scales a larger frame down first:
        it saves bandwidth, and changes what the model sees.
        """
        captured_s = time.monotonic() if captured_s is None else captured_s  # before the time that encoding takes
        topic = topics.camera_topic(self.robot, topics.check_name(camera, "camera"))
        image = image if max_side_px is None else shrunk(image, max_side_px)
        return self._publish(topic, captured_s, image=Image.of(image, encoding, quality))

    def publish_depth(
        self, camera: str, millimetres: DepthLike, *, encoding: DepthEncoding = "png", captured_s: float | None = None
    ) -> int:
        """A (height, width) uint16 array, where 0 is no reading, or a 16-bit PNG's bytes. Nothing is lost."""
        captured_s = time.monotonic() if captured_s is None else captured_s
        topic = topics.depth_topic(self.robot, topics.check_name(camera, "camera"))
        return self._publish(topic, captured_s, depth=Depth.of(millimetres, encoding))

    def publish_state(self, state: StateLike, *, topic: str = "state", captured_s: float | None = None) -> int:
        """Values by name, or a vector in the policy's order. `topic` may also be `state/<name>`."""
        return self._publish(f"{self.robot}/{topic}", captured_s, state=to_state(state))

    def publish(self, topic: str, data: Any, *, captured_s: float | None = None) -> int:
        """Plain data, numeric arrays included, on `<robot>/<topic>`."""
        return self._publish(f"{self.robot}/{topic}", captured_s, data=data)

    def flush(self, timeout_s: float = 1.0) -> bool:
        """Wait until all that was published is on its way, so that no frame replaces one. Whether it is."""
        return self._link.wait_for(self._publisher.is_drained, timeout_s)

    def subscribe(self, *patterns: str, depth: int = 1, timeout_s: float = 5.0) -> Subscription:
        """Topics by full name, or with `*`. Once this returns, the node is sending them."""
        if depth < 1 or not patterns:
            raise BusError("bad_request", "a subscription needs at least one topic, and a depth of at least 1")
        for pattern in patterns:
            topics.check_pattern(pattern)
        deadline = Deadline(timeout_s, self._route)
        self._inquire(m.Ping, m.Pong, deadline)  # says why, if the node cannot be reached
        return Subscriber(patterns, depth).start(self._link, deadline)

    def age_s(self, message: m.Message) -> float | None:
        """Seconds since a message's capture, on whichever machine. None if the clocks cannot be compared."""
        own_offset_s = self._control.clock.offset_s
        if message.offset_s is None or own_offset_s is None:
            return None
        return time.monotonic() + own_offset_s - message.captured_s - message.offset_s

    def _publish(self, topic: str, captured_s: float | None, **content: Any) -> int:
        if not self._close.alive:
            raise BusError("closed", "the client is closed")
        seq = self._publisher.put(topic, captured_s, **content)
        self._link.wake()
        return seq

    # Calls

    def act(
        self,
        instruction: str = "",
        *,
        images: ImagesLike | None = None,
        state: StateLike | None = None,
        depths: DepthsLike | None = None,
        past: Sequence[PastStep] = (),
        encoding: Encoding = "jpeg",
        seed: int | None = None,
        num_steps: int | None = None,
        options: Mapping[str, Any] | None = None,
        continuation: m.Continuation | None = None,
        session: str = "",
        cameras: Mapping[str, str] | None = None,
        state_topic: str = "state",
        timeout_s: float = 10.0,
        policy: str | None = None,
    ) -> m.Chunk:
        """The next chunk. Images, state or depths that are not given come from this robot's topics."""
        deadline = Deadline(timeout_s)
        now = to_inputs(images, state, encoding, depths)
        call = m.Call(
            policy=self._named(policy),
            timeout_s=timeout_s,
            session=session,
            instruction=instruction,
            seed=seed,
            options={**(options or {}), **({} if num_steps is None else {"num_steps": num_steps})},
            continuation=continuation,
            understands=(UNDERSTANDS_ACTION_KINDS,),
            images=now.images,
            state=now.state,
            depths=now.depths,
            past=[to_inputs(step[0], step[1], encoding, *step[2:]) for step in past],
            cameras=dict(cameras or {}),
            state_topic=state_topic,
        )
        return self._call(call, m.Chunk, deadline)

    def call(
        self,
        ability: str,
        instruction: str = "",
        *,
        images: ImagesLike | None = None,
        state: StateLike | None = None,
        depths: DepthsLike | None = None,
        encoding: Encoding = "jpeg",
        seed: int | None = None,
        options: Mapping[str, Any] | None = None,
        session: str = "",
        cameras: Sequence[str] = (),
        on_part: Callable[[Any], None] | None = None,
        timeout_s: float = 60.0,
        policy: str | None = None,
    ) -> m.Result:
        """An ability other than `act`. `cameras` names live cameras to use in place of `images`."""
        if ability == "act":
            raise BusError("bad_request", "call act() for a chunk")
        deadline = Deadline(timeout_s)
        now = to_inputs(images, state, encoding, depths)
        call = m.Call(
            ability=ability,
            policy=self._named(policy),
            timeout_s=timeout_s,
            session=session,
            instruction=instruction,
            seed=seed,
            options=dict(options or {}),
            stream=on_part is not None,
            images=now.images,
            state=now.state,
            depths=now.depths,
            cameras={name: name for name in cameras},
        )
        return self._call(call, m.Result, deadline, on_part)

    def repeat(self, call: m.Call, timeout_s: float = 60.0) -> m.Chunk | m.Result:
        """Ask again, under this client's own name, what a message on a `calls` topic recorded as `request`.

        It goes to this client's policy, whichever answered then.
        """
        deadline = Deadline(timeout_s)
        call = replace(call, stream=False, policy=self.policy)
        return self._call(call, m.Chunk, deadline) if call.ability == "act" else self._call(call, m.Result, deadline)

    def reset(self, session: str = "", timeout_s: float = 5.0, *, policy: str | None = None) -> None:
        """Start a new episode: the session's open calls, history and memory are dropped, and silent topics too.

        Its next call gets the policy's present version. If no policy is named, this holds for each of them.
        """
        self._reset(m.Reset(session=session, policy=self._named(policy)), timeout_s)

    def _reset(self, request: m.Reset, timeout_s: float) -> m.Done:
        request = replace(request, robot=self.robot, sender=self.sender)
        done = self._caller.ask(lambda: request, m.Done, Deadline(timeout_s, self._route))
        self._publisher.forget_silent_topics()
        return done

    def _call(
        self,
        call: m.Call,
        expected: type[AnswerT],
        deadline: Deadline,
        on_part: Callable[[Any], None] | None = None,
    ) -> AnswerT:
        marks = self._publisher.marks()

        def stamped() -> m.Call:
            return replace(
                call,
                robot=self.robot,
                timeout_s=max(deadline.left_s, 1e-6),
                marks=marks,
                sender=self._publisher.sender,
                now_s=time.monotonic(),
                offset_s=self._control.clock.offset_s,
            )

        return self._caller.ask(stamped, expected, deadline, on_part)

    # Versions

    def reload(
        self, policy: str = "", *, unload_first: bool = False, force: bool = False, timeout_s: float = MAX_TIMEOUT_S
    ) -> list[m.Change]:
        """Have the node load what has changed, of one policy or of all. A failure to load is among the changes."""
        return self._swap(m.Swap(action="reload", policy=policy, unload_first=unload_first, force=force), timeout_s)

    def rollback(self, policy: str, *, unload_first: bool = False, timeout_s: float = MAX_TIMEOUT_S) -> list[m.Change]:
        """Have the node return to the version that it served before the present one."""
        return self._swap(m.Swap(action="rollback", policy=policy, unload_first=unload_first), timeout_s)

    def _swap(self, request: m.Swap, timeout_s: float) -> list[m.Change]:
        self.ping(min(timeout_s, _REACH_S))  # loading may take long; finding that there is no node must not
        return self._caller.ask(lambda: request, m.Swapped, Deadline(timeout_s)).changes

    # Commands

    def stop(self, *robots: str, reason: str = "", timeout_s: float = 2.0) -> m.Receipt:
        """Stop the named robots, or all that this key can see, until `resume`."""
        return self._commands.give("stop", robots, reason, timeout_s)

    def resume(self, *robots: str, timeout_s: float = 2.0) -> m.Receipt:
        return self._commands.give("resume", robots, "", timeout_s)

    def set_task(self, task: str, *robots: str, timeout_s: float = 2.0) -> m.Receipt:
        """For the named robots, or this client's own."""
        return self._commands.give("task", robots or [self.robot], task, timeout_s)

    def obey(self, latch: Latch | None = None) -> Latch:
        """Follow this robot's orders, and acknowledge them: a promise to hold still while `stop` is set."""
        if self._control.latch is None:
            self._control.latch = latch or Latch()
            self._control.latch.on_change(self._link.wake)
            self._link.wake()
        return self._control.latch


def _follow_round_trip(control: Control, route: Route, now_s: float) -> None:
    if (round_trip_s := control.clock.last_round_trip_s) is not None:
        route.note_round_trip(round_trip_s)


def _shut_down(link: Link, publisher: Publisher, caller: Caller, owner_pid: int) -> None:
    if os.getpid() != owner_pid:
        return  # a forked child has none of the threads, and the sockets are its parent's
    publisher.finish(link)
    calls_have_ended = caller.close()
    if link.close() and calls_have_ended:  # with a socket still open, `term` would wait for ever
        link.destination.context.term()
