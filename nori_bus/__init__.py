"""A ZeroMQ policy node for robots. The names exported here are the public Python API: see docs/api.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nori_bus.client.client import Client as Client
    from nori_bus.client.latch import Latch as Latch
    from nori_bus.client.subscription import Subscription as Subscription
    from nori_bus.errors import BusError as BusError
    from nori_bus.errors import printable as printable
    from nori_bus.policy.adapter import Adapter as Adapter
    from nori_bus.policy.adapter import Observation as Observation
    from nori_bus.policy.adapter import Prediction as Prediction
    from nori_bus.process.flags import client_options as client_options
    from nori_bus.robot.controls import Controls as Controls
    from nori_bus.robot.controls import RobotStatus as RobotStatus
    from nori_bus.robot.driver import Driver as Driver
    from nori_bus.robot.driver import Reading as Reading
    from nori_bus.robot.kinematics import Kinematics as Kinematics
    from nori_bus.robot.teleoperator import Teleoperator as Teleoperator
    from nori_bus.wire.depth import Depth as Depth
    from nori_bus.wire.images import Image as Image
    from nori_bus.wire.messages import Call as Call
    from nori_bus.wire.messages import CallRecord as CallRecord
    from nori_bus.wire.messages import Change as Change
    from nori_bus.wire.messages import Chunk as Chunk
    from nori_bus.wire.messages import Continuation as Continuation
    from nori_bus.wire.messages import Description as Description
    from nori_bus.wire.messages import Failure as Failure
    from nori_bus.wire.messages import Guidance as Guidance
    from nori_bus.wire.messages import Inputs as Inputs
    from nori_bus.wire.messages import Message as Message
    from nori_bus.wire.messages import Pong as Pong
    from nori_bus.wire.messages import Receipt as Receipt
    from nori_bus.wire.messages import Result as Result
    from nori_bus.wire.messages import Source as Source
    from nori_bus.wire.messages import State as State
    from nori_bus.wire.messages import Statistics as Statistics
    from nori_bus.wire.messages import Stop as Stop
    from nori_bus.wire.messages import Task as Task
    from nori_bus.wire.messages import Timing as Timing
    from nori_bus.wire.meta import Meta as Meta
    from nori_bus.wire.statistics import PolicyStatistics as PolicyStatistics
    from nori_bus.wire.statistics import RobotStatistics as RobotStatistics
    from nori_bus.wire.statistics import ShadowStatistics as ShadowStatistics
    from nori_bus.wire.statistics import TopicStatistics as TopicStatistics
    from nori_bus.wire.statistics import VersionStatistics as VersionStatistics

# Imported on first use, so that `nori-bus --help` loads neither numpy nor ZeroMQ.
_HOMES = {
    "Adapter": "policy.adapter",
    "BusError": "errors",
    "Call": "wire.messages",
    "CallRecord": "wire.messages",
    "Change": "wire.messages",
    "Chunk": "wire.messages",
    "Client": "client.client",
    "Continuation": "wire.messages",
    "Depth": "wire.depth",
    "Controls": "robot.controls",
    "Description": "wire.messages",
    "Driver": "robot.driver",
    "Failure": "wire.messages",
    "Guidance": "wire.messages",
    "Image": "wire.images",
    "Inputs": "wire.messages",
    "Kinematics": "robot.kinematics",
    "Latch": "client.latch",
    "Message": "wire.messages",
    "Meta": "wire.meta",
    "Observation": "policy.adapter",
    "Pong": "wire.messages",
    "PolicyStatistics": "wire.statistics",
    "Prediction": "policy.adapter",
    "Reading": "robot.driver",
    "Receipt": "wire.messages",
    "Result": "wire.messages",
    "RobotStatistics": "wire.statistics",
    "RobotStatus": "robot.controls",
    "ShadowStatistics": "wire.statistics",
    "Source": "wire.messages",
    "State": "wire.messages",
    "Statistics": "wire.messages",
    "Stop": "wire.messages",
    "Subscription": "client.subscription",
    "Task": "wire.messages",
    "Teleoperator": "robot.teleoperator",
    "Timing": "wire.messages",
    "TopicStatistics": "wire.statistics",
    "VersionStatistics": "wire.statistics",
    "client_options": "process.flags",
    "printable": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nori_bus' has no attribute {name!r}")
    return getattr(import_module(f"nori_bus.{_HOMES[name]}"), name)
