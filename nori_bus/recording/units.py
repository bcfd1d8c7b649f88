"""The units of each topic's joint positions. Foxglove's schema has no field for them, and specifies radians."""

from nori_bus.wire.messages import Message

METADATA_NAME = "nori-bus-units"
_MAX_CHARS = 80
_MAX_OF_A_TOPIC = 4


class Units:
    def __init__(self) -> None:
        self._heard: dict[str, list[str]] = {}

    def learn(self, message: Message) -> dict[str, str]:
        """The topics whose units this message adds to. A topic that changes its units has them all."""
        news = {}
        for topic, units in _stated(message).items():
            heard = self._heard.setdefault(topic, [])
            if units[:_MAX_CHARS] not in heard and len(heard) < _MAX_OF_A_TOPIC:
                heard.append(units[:_MAX_CHARS])
                news[topic] = " or ".join(heard)
        return news


def _stated(message: Message) -> dict[str, str]:
    """`nori-bus robot` says its own. Of another robot, we know that it feeds a policy state in the policy's units."""
    robot, _, name = message.topic.partition("/")
    if name == "motion" and isinstance(message.data, dict):
        units = message.data.get("units")
        return dict.fromkeys([f"{robot}/state", f"{robot}/actions"], units) if isinstance(units, str) else {}
    if message.call and (chunk := message.call.chunk) and chunk.meta.units:
        fed = [source.topic for source in chunk.sources if source.topic.startswith(f"{robot}/state")]
        return dict.fromkeys([message.topic, *fed], chunk.meta.units)
    return {}
