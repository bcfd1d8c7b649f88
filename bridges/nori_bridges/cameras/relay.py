"""Frames from the feeds onto a robot's camera topics."""

import logging
from collections.abc import Mapping, Sequence

import zmq

from nori_bridges.cameras.feed import MAX_CAMERAS, Feed
from nori_bridges.cameras.formats import Frame
from nori_bus import BusError, Client, Image
from nori_bus.sdk import check_name

log = logging.getLogger(__name__)

_POLL_S = 0.25


class Relay:
    def __init__(self, bus: Client, feeds: Sequence[Feed], names: Mapping[str, str], *, true_colours: bool) -> None:
        self._bus, self._feeds, self._names, self._true_colours = bus, feeds, names, true_colours
        self._sources: dict[str, tuple[Feed, str]] = {}

    def turn(self) -> None:
        zmq.select([feed.socket for feed in self._feeds], [], [], _POLL_S)
        for feed in self._feeds:
            for frame in feed.newest_frames():
                with feed.skipping_errors():
                    self._publish(feed, frame)

    def _publish(self, feed: Feed, frame: Frame) -> None:
        image = Image.of(frame.jpeg)
        camera = self._claim(feed, frame.camera, image)
        captured_s = feed.captured_s(frame)
        if feed.format.swaps_red_and_blue and not self._true_colours:
            image = Image.of(image.to_rgb()[..., ::-1])
        self._bus.publish_image(camera, image, captured_s=captured_s)

    def _claim(self, feed: Feed, name: str, image: Image) -> str:
        """The camera's name on the bus. Two cameras never share one: a policy would see them in turns."""
        camera = check_name(self._names.get(name, name), "camera")
        if camera not in self._sources:
            if len(self._sources) >= MAX_CAMERAS:
                raise BusError("too_large", f"camera {camera} is over the limit of {MAX_CAMERAS} cameras")
            self._sources[camera] = feed, name
            log.info("%s/camera/%s: %dx%d from the %s", self._bus.robot, camera, image.width, image.height, feed.name)
        if self._sources[camera] != (feed, name):
            raise BusError("bad_input", f"camera {camera} already comes from the {self._sources[camera][0].name}")
        return camera
