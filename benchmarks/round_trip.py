"""`act` with an instant model and two 640x480 cameras at 30 Hz, beside every peer.

Each camera period brings new frames and one call, at a random time in the period: the same times for all. Contenders
take turns in blocks of a second. The age runs from the frames' capture to the reply.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import psutil

from benchmarks.curve_floor import curve_floor
from benchmarks.plots import save_bars
from benchmarks.rep_peer import rep_peer
from benchmarks.support import CAMERAS, READER, Spread, keyed_node, photos, read_pixels
from nori_bus import Client, Image
from nori_bus.wire.images import Pixels

_PERIOD_S = 1 / 30
_BLOCK, _SETTLING = 30, 5  # periods in a turn, and those of them that are not counted
_STATE = np.zeros(6, np.float32)


class Capture(NamedTuple):
    pixels: list[Pixels]
    jpegs: list[bytes]  # as from a camera that encodes for itself


@dataclass
class Contender:
    name: str
    act: Callable[[Capture], Any]  # may return an object with `took_s`, if it knows its time better
    publish: Callable[[Capture], None] = lambda capture: None
    calls_at_once: bool = False
    trips_s: list[float] = field(default_factory=list)
    ages_s: list[float] = field(default_factory=list)
    cpu_s: float = 0.0


def _ours(stack: ExitStack) -> list[Contender]:
    node = stack.enter_context(keyed_node("--kind", READER))
    bus = stack.enter_context(Client(node.address, node.keys))
    bus.wait_ready()
    frames = photos(2)
    assert np.array_equal(bus.act(images=frames, state=_STATE, encoding="raw").actions, read_pixels(frames, _STATE))

    def publish(images: Sequence[Pixels | bytes]) -> None:
        for camera, image in zip(CAMERAS, images, strict=True):
            bus.publish_image(camera, image, encoding="raw")
        bus.publish_state(_STATE)

    def act(capture: Capture) -> object:
        return bus.act()

    return [
        Contender("nori-bus, topics, JPEG", act, lambda capture: publish(capture.jpegs)),
        Contender("nori-bus, topics, raw", act, lambda capture: publish(capture.pixels)),
        Contender("nori-bus, publish then act, JPEG", act, lambda capture: publish(capture.jpegs), calls_at_once=True),
        Contender("nori-bus, publish then act, raw", act, lambda capture: publish(capture.pixels), calls_at_once=True),
        Contender("nori-bus, inline, JPEG", lambda capture: bus.act(images=capture.jpegs, state=_STATE)),
        Contender("nori-bus, inline, raw", lambda seen: bus.act(images=seen.pixels, state=_STATE, encoding="raw")),
    ]


def _peers(stack: ExitStack, *, all_of_them: bool) -> list[Contender]:
    rep = stack.enter_context(rep_peer())
    peers = [Contender("REP + msgpack-numpy, raw", lambda capture: rep(capture.pixels, _STATE))]
    if all_of_them:
        from benchmarks.http_peer import http_peer
        from benchmarks.lerobot_peer import lerobot_peer
        from benchmarks.openpi_peer import openpi_peer

        openpi, http = stack.enter_context(openpi_peer()), stack.enter_context(http_peer())
        lerobot = stack.enter_context(lerobot_peer())
        peers += [
            Contender("openpi, raw", lambda capture: openpi(capture.pixels, _STATE)),
            Contender("LeRobot, raw", lambda capture: lerobot(capture.pixels, _STATE, "raw")),
            Contender("LeRobot, JPEG (it encodes)", lambda capture: lerobot(capture.pixels, _STATE, "jpeg")),
            Contender("old HTTP server, JPEG", lambda capture: http(capture.jpegs, _STATE)),
        ]
    return peers


def _floors(stack: ExitStack) -> list[Contender]:
    exchange = stack.enter_context(curve_floor())
    return [
        Contender("floor: empty CURVE round trip", lambda capture: exchange([])),
        Contender("floor: raw frames over CURVE", lambda capture: exchange(capture.pixels)),
    ]


def _cpu_s() -> float:
    """Of both sides: this process and all its children."""
    children = psutil.Process().children(recursive=True)
    return time.process_time() + float(sum(sum(child.cpu_times()[:2]) for child in children))


def _take_turn(contender: Contender, captures: Sequence[Capture], phases_s: Sequence[float]) -> None:
    cpu_before_s, next_s = _cpu_s(), time.perf_counter()
    for period, phase_s in enumerate(phases_s):
        time.sleep(max(0.0, next_s - time.perf_counter()))
        capture, captured_s = captures[period % len(captures)], time.perf_counter()
        next_s = captured_s + _PERIOD_S
        contender.publish(capture)
        if not contender.calls_at_once:
            time.sleep(max(0.0, captured_s + phase_s - time.perf_counter()))
        asked_s = time.perf_counter()
        answer = contender.act(capture)
        trip_s = getattr(answer, "took_s", time.perf_counter() - asked_s)
        if period >= _SETTLING:
            contender.trips_s.append(trip_s)
            contender.ages_s.append(asked_s - captured_s + trip_s)
    contender.cpu_s += _cpu_s() - cpu_before_s


@click.command()
@click.option("--turns", default=10, help="Blocks for each contender.")
@click.option("--quick", is_flag=True, help="The REP server is the only peer.")
@click.option("--plot", type=click.Path(path_type=Path), help="Write a PNG here.")
def main(turns: int, quick: bool, plot: Path | None) -> None:
    frames = photos(34)
    pairs = [frames[at : at + 2] for at in range(0, len(frames), 2)]
    captures = [Capture(pair, [Image.of(frame).to_jpeg() for frame in pair]) for pair in pairs]
    random = np.random.default_rng(0)
    with ExitStack() as stack:
        peers = _peers(stack, all_of_them=not quick)
        contenders = [*_ours(stack), *peers, *_floors(stack)]
        for _ in range(turns):
            phases_s = random.uniform(0, _PERIOD_S * 0.9, _BLOCK).tolist()
            for at in random.permutation(len(contenders)):
                _take_turn(contenders[at], captures, phases_s)

    trips = {contender.name: Spread.of(contender.trips_s) for contender in contenders}
    best = min(trips[peer.name] for peer in peers)
    print(f"JPEGs of {len(captures[0].jpegs[0]) / 1e3:.0f} kB; {len(peers[0].trips_s)} calls each; p50 / p99")
    print(f"{'':<34}{'round trip':>20}{'of fastest peer':>17}{'age at the reply':>23}{'CPU a period':>15}")
    for contender in contenders:
        trip, age = trips[contender.name], Spread.of(contender.ages_s)
        ratios = f"{trip.p50_ms / best.p50_ms:.2f} / {trip.p99_ms / best.p99_ms:.2f}"
        print(f"{contender.name:<34}{trip}{ratios:>17}   {age}{contender.cpu_s / turns / _BLOCK * 1e3:12.1f} ms")
    ours, rep = trips[contenders[0].name], trips[peers[0].name]
    print(f"From topics, against the bare REP server: {ours.p50_ms / rep.p50_ms:.2f}x (the aim is 0.6x)")
    if plot:
        shown = {name: trip for name, trip in trips.items() if "publish then" not in name}
        save_bars(plot, "Round trip: instant model, two 640x480 cameras", shown)


if __name__ == "__main__":
    main()
