"""A mock ROS 2 robot on real rclpy, with rclpy's own message classes. It runs in .venv-ros and knows nothing of ours.

It reads its make-up, then orders, on standard input, and tells what it hears on standard output:
a JSON object a line. Its controllers have ros2_control's topics and parameters, and its joints obey at once.
"""

import base64
import json
import queue
import random
import sys
import threading
import time
from array import array

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped, Twist, TwistStamped, WrenchStamped
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import Float64MultiArray, String
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory

TYPES = {kind.__name__: kind for kind in (Float64MultiArray, JointTrajectory, PoseStamped, Twist, TwistStamped)}
QOS = {
    "reliable": QoSProfile(depth=10),
    "best_effort": QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT),
    "latched": QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL),
}


def tell(**fields):
    print(json.dumps(fields), flush=True)


class Robot:
    def __init__(self, executor, make_up):
        self.executor, self.make_up = executor, make_up
        self.node = self.add_node("robot")
        self.pose, self.tool, self.shown_s = dict(make_up["pose"]), None, None
        self.silent, self.late_s, self.began_s = set(), {}, time.time()
        self.publishers, self.frames, self.controllers, self.clients = {}, {}, {}, {}
        for controller in make_up.get("controllers", ()):
            self.add_controller(**controller)
        for topic, camera in make_up.get("cameras", {}).items():
            self.set_frame(topic, **camera)
        if "urdf" in make_up:
            self.publish("/robot_description", String(data=make_up["urdf"]), "latched")
        if "tool" in make_up:
            self.tool = PoseStamped()
            self.tool.header.frame_id = "base_link"
            at, turned = self.tool.pose.position, self.tool.pose.orientation
            at.x, at.y, at.z, turned.x, turned.y, turned.z, turned.w = make_up["tool"]
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self.on_diagnostics, 10)
        self.task = self.node.create_publisher(String, "/nori_bus/task", 10)
        if not make_up.get("is_puppet"):
            self.node.create_timer(1 / make_up.get("state_hz", 50), self.publish_state)
            self.node.create_timer(1 / 30, self.publish_frames)

    def add_node(self, name):
        self.executor.add_node(node := rclpy.create_node(name))
        return node

    def add_controller(self, name, topic, kind, qos="reliable", **parameters):
        node = self.add_node(name)
        for key, value in parameters.items():
            node.declare_parameter(key, value)

        def obey(message):
            facts = {}
            if kind == "Float64MultiArray":
                names = parameters.get("joints") or self.make_up["unnamed_order"]
                values = dict(zip(names, message.data, strict=True))
            elif kind == "JointTrajectory":
                (point,) = message.points
                values = dict(zip(message.joint_names, point.positions, strict=True))
                facts["reach_s"] = point.time_from_start.sec + point.time_from_start.nanosec / 1e9
                facts["stamp"], facts["velocities"] = message.header.stamp.sec, list(point.velocities)
            elif kind == "PoseStamped":
                at, turned, facts["frame"] = message.pose.position, message.pose.orientation, message.header.frame_id
                values, self.tool.pose = (
                    {"tool": [at.x, at.y, at.z, turned.x, turned.y, turned.z, turned.w]},
                    message.pose,
                )
            else:
                twist = getattr(message, "twist", message)
                values = {"forward": twist.linear.x, "left": twist.linear.y, "turn": twist.angular.z}
            if parameters.get("interface_name") != "velocity" and not self.make_up.get("is_puppet"):
                self.pose.update({joint: value for joint, value in values.items() if joint in self.pose})
            tell(on=topic, values=values, **facts)

        node.create_subscription(TYPES[kind], topic, obey, QOS[qos])
        self.controllers[name] = node

    def on_diagnostics(self, message):
        (status,) = message.status
        facts = {pair.key: pair.value for pair in status.values}
        tell(on="/diagnostics", level=ord(status.level), message=status.message, **facts)

    def stamp(self, topic):
        pace, now_s = self.make_up.get("sim_pace"), time.time()
        time_s = 100 + pace * (now_s - self.began_s) if pace else now_s + self.make_up.get("clock_offset_s", 0)
        time_s = self.shown_s or time_s
        return Time(nanoseconds=round((time_s - self.late_s.get(topic, 0)) * 1e9)).to_msg()

    def publish(self, topic, message, qos=None):
        if topic not in self.publishers:
            qos = qos or self.make_up.get("qos", {}).get(topic, "reliable")
            self.publishers[topic] = self.node.create_publisher(type(message), topic, QOS[qos])
        if hasattr(message, "header"):
            message.header.stamp = self.stamp(topic)
        if topic not in self.silent:
            self.publishers[topic].publish(message)

    def publish_state(self):
        if self.shown_s or "sim_pace" in self.make_up:
            self.publish("/clock", Clock(clock=self.stamp("/clock")), "best_effort")
        for topic, joints in self.make_up.get("state", {"/joint_states": list(self.pose)}).items():
            names = random.sample(joints, len(joints))
            self.publish(topic, JointState(name=names, position=[self.pose[name] for name in names]))
        if self.tool:
            self.publish("/tool/pose", self.tool)
            wrench = WrenchStamped()
            wrench.wrench.force.z = -4.5
            self.publish("/tool/wrench", wrench)

    def publish_frames(self):
        for topic, frame in self.frames.items():
            self.publish(topic, frame)

    # Each of the rest is an order.

    def set_frame(self, topic, encoding, data, shape=None, padding=0):
        data = base64.b64decode(data)
        if shape is None:
            self.frames[topic] = CompressedImage(format=encoding, data=array("B", data))
            return
        rows = np.pad(np.frombuffer(data, np.uint8).reshape(shape[0], -1), [(0, 0), (0, padding)], constant_values=7)
        size = {"height": shape[0], "width": shape[1], "step": rows.shape[1]}
        self.frames[topic] = Image(encoding=encoding, data=array("B", rows.tobytes()), **size)

    def show(self, pose, frames, time_s):
        """For a puppet, whose physics are elsewhere."""
        self.pose, self.shown_s = pose, time_s
        for topic, frame in frames.items():
            self.set_frame(topic, **frame)
        self.publish_state()
        self.publish_frames()

    def silence(self, topics):
        self.silent = set(topics)

    def delay(self, topic, late_s):
        self.late_s[topic] = late_s

    def republish(self, topic, qos):
        self.node.destroy_publisher(self.publishers.pop(topic))
        self.make_up.setdefault("qos", {})[topic] = qos

    def unload(self, name):
        self.executor.remove_node(node := self.controllers.pop(name))
        node.destroy_node()

    def set_task(self, text):
        self.task.publish(String(data=text))

    def call(self, service):
        if service not in self.clients:
            self.clients[service] = self.node.create_client(Trigger, service)
        self.clients[service].wait_for_service(60)
        self.clients[service].call_async(Trigger.Request()).add_done_callback(
            lambda done: tell(on=service, success=done.result().success, message=done.result().message)
        )


def main():
    rclpy.init(args=[])
    executor, orders = SingleThreadedExecutor(), queue.SimpleQueue()
    robot = Robot(executor, json.loads(sys.stdin.readline()))

    def read():
        for line in sys.stdin:
            orders.put(json.loads(line))
            executor.wake()
        orders.put(None)

    threading.Thread(target=read, daemon=True).start()
    tell(on="ready")
    while True:
        executor.spin_once(timeout_sec=0.05)
        while not orders.empty():
            if (order := orders.get()) is None:
                return
            getattr(robot, order.pop("do"))(**order)


if __name__ == "__main__":
    main()
