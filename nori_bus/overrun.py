from nori_bus.node.transport.overrun import OverrunWatch as OverrunWatch
