from nori_bus.launch.node import NodeProcess as NodeProcess
