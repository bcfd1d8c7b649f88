"""LeRobot's own remote robots and cameras, against hosts that fall silent."""

import base64
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("lerobot")

import cv2
import zmq
from lerobot.cameras.opencv import OpenCVCamera, OpenCVCameraConfig

from nori_bridges.lerobot_robot.answers import AnswerTimes
from nori_bridges.lerobot_robot.cameras import Frames
from nori_bus.robot.driver import build_driver
from nori_bus.wire.addresses import Address
from tests.support.bus import eventually, refused, solid
from tests.support.relay import Relay

JPEG = cv2.imencode(".jpg", solid((255, 0, 0)))[1].tobytes()  # OpenCV gives these three values back in this order


@pytest.fixture
def lekiwi(rig, tmp_path):
    """A connected driver, a function that has its host send once, and their link. One camera is declared as BGR."""
    context = zmq.Context()
    commands, observations = context.socket(zmq.PULL), context.socket(zmq.PUSH)
    ports = [sock.bind_to_random_port("tcp://127.0.0.1") for sock in (commands, observations)]
    link = rig.enter_context(Relay(ports[1]))
    camera = "type: opencv, index_or_path: 0, width: 32, height: 24, fps: 30"
    flags = [
        *("--robot.type=lekiwi_client", "--robot.remote_ip=127.0.0.1", f"--robot.calibration_dir={tmp_path}"),
        *(f"--robot.port_zmq_cmd={ports[0]}", f"--robot.port_zmq_observations={Address.parse(link.address).port}"),
        f"--robot.cameras={{front: {{{camera}}}, wrist: {{{camera}, color_mode: bgr}}}}",
    ]

    def send(wrist=JPEG):
        with suppress(zmq.Again):
            observations.send_multipart([b'{"_cams": ["front", "wrist"], "x.vel": 0.5}', JPEG, wrist], zmq.DONTWAIT)

    driver = build_driver("lerobot", {}, flags)
    with ThreadPoolExecutor() as pool:
        connecting = pool.submit(driver.connect)
        eventually(lambda: send() or connecting.done())
        connecting.result()
    yield driver, send, link
    driver.close(release_torque=True)
    context.destroy(linger=0)


def test_a_silent_lekiwi_gives_no_frame_twice_then_fails_and_recovers(lekiwi):
    driver, send, _ = lekiwi
    reading = eventually(lambda: send() or ((seen := driver.observe()).images and seen))
    assert [reading.images[name][0, 0].argmax() for name in ("front", "wrist")] == [0, 2]
    time.sleep(0.1)
    silent_s, later = time.monotonic(), []
    with refused("stale_input", "has not answered"):
        driver.observe()
        silent_s = time.monotonic()
        while time.monotonic() < silent_s + 20:
            later.append(driver.observe())
    assert all(not seen.images and seen.state_captured_s < silent_s for seen in later)
    assert driver.hold(dict.fromkeys(driver.joints, 0.0)) == dict.fromkeys(driver.joints, 0.0)
    assert eventually(lambda: send(wrist=b"") or driver.observe().images).keys() == {"front"}


@pytest.mark.parametrize("backlog", [1, 6])
def test_a_message_that_waited_while_nobody_read_is_not_new(lekiwi, backlog):
    driver, send, _ = lekiwi
    for _ in range(backlog):
        send()
    time.sleep(0.6)
    with refused("stale_input"):
        driver.observe()


def test_a_backlog_that_comes_late_is_not_new_and_what_follows_it_is(lekiwi):
    driver, send, link = lekiwi
    link.pause()
    send()
    time.sleep(0.6)
    threading.Timer(0.12, link.flow).start()
    with refused("stale_input"):
        driver.observe()
    sent_after_s = time.monotonic()
    assert eventually(lambda: send() or driver.observe()).state_captured_s >= sent_after_s


def test_an_earthrover_whose_cameras_then_telemetry_fail(tmp_path):
    answers = {"/data": dict.fromkeys(["speed", "battery", "orientation", "latitude", "longitude"], 1)}
    answers["/data"] |= dict.fromkeys(["gps_signal", "signal_level", "vibration", "lamp"], 1)
    answers["/v2/front"] = {"front_frame": base64.b64encode(JPEG).decode()}

    class Sdk(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in answers else 503)
            self.end_headers()
            self.wfile.write(json.dumps(answers.get(self.path)).encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Sdk) as sdk:
        threading.Thread(target=sdk.serve_forever, args=(0.01,), daemon=True).start()
        flags = [f"--robot.sdk_url=http://127.0.0.1:{sdk.server_port}", f"--robot.calibration_dir={tmp_path}"]
        driver = build_driver("lerobot", {}, ["--robot.type=earthrover_mini_plus", *flags])
        driver.connect()
        assert eventually(driver.observe).images.keys() == {"front"}
        del answers["/v2/front"]
        assert not eventually(driver.observe).images
        del answers["/data"]
        time.sleep(0.6)
        with refused("stale_input"):
            driver.observe()
        sdk.shutdown()


def test_one_silent_motor_on_a_can_bus_is_named():
    states = {"elbow": {}, "wrist": {}}
    answers = AnswerTimes([SimpleNamespace(bus=SimpleNamespace(_last_known_states=states))])
    states.update(elbow={}, wrist={})
    answers.note(1.0)
    states.update(elbow={})
    answers.note(2.0)
    assert answers.oldest[0] == 1.0 and answers.oldest[1].startswith("motor wrist")


@pytest.mark.parametrize("color_mode", ["rgb", "bgr"])
@pytest.mark.parametrize("passed_on", [lambda frame: frame, np.copy])
def test_an_opencv_cameras_frame_is_rgb_and_as_old_as_its_capture(color_mode, passed_on):
    camera = OpenCVCamera(OpenCVCameraConfig(0, width=32, height=24, fps=30, color_mode=color_mode))
    camera.latest_frame = camera._postprocess_image(solid((0, 0, 255)))  # red, as OpenCV captures it
    camera.latest_timestamp = time.perf_counter() - 3
    frames = Frames([SimpleNamespace(cameras={"top": camera})], ["top"], stands_still=False)
    observation = {"top": passed_on(camera.latest_frame)}
    pixels, captured_s = frames.new_in(observation, frames.stamps(), time.monotonic())["top"]
    assert pixels[0, 0].tolist() == [255, 0, 0] and time.monotonic() - captured_s >= 2.99


def test_a_buffer_that_a_robot_fills_again_is_new_only_when_it_changes():
    frames, buffer = Frames([SimpleNamespace()], ["top"], stands_still=False), solid((1, 1, 1))
    first = frames.new_in({"top": buffer}, [], 1.0)
    assert not frames.new_in({"top": buffer}, [], 2.0)
    buffer += 1
    assert frames.new_in({"top": buffer}, [], 3.0)["top"][1] == 3.0
    assert first["top"][0].max() == 1
