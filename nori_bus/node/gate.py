from nori_bus.node.transport.sockets import Peer, Transport

Gate = Transport
__all__ = ["Gate", "Peer"]
