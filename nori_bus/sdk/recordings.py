"""For commands that turn recordings into a dataset, or another format into a recording. It needs the `record` extra."""

from nori_bus.recording.container import Container
from nori_bus.recording.episodes import Episode
from nori_bus.recording.export.clip import Clip, Row
from nori_bus.recording.export.footage import Choice, Footage
from nori_bus.recording.export.samples import Feature
from nori_bus.recording.export.survey import Stream
from nori_bus.recording.writer import RecordingWriter, check_free

__all__ = [
    "Choice",
    "Clip",
    "Container",
    "Episode",
    "Feature",
    "Footage",
    "RecordingWriter",
    "Row",
    "Stream",
    "check_free",
]
