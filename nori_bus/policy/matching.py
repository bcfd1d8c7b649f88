from nori_bus.wire.matching import *  # noqa: F403
