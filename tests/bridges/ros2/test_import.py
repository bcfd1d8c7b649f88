"""`nori-bus import`, on bags that others' libraries wrote. No ROS."""

import json
import math
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest
import simplejpeg
import yaml
from click.testing import CliRunner

from nori_bridges.ros2 import cdr
from nori_bridges.ros2.bags.cli import import_bag
from nori_bus import Adapter, Meta
from nori_bus.cli.main import cli
from nori_bus.recording.reader import Recording
from nori_bus.recording.runs import read_runs
from tests.bridges.ros2.bags import (
    JOINTS,
    RATE_HZ,
    START_S,
    arm_messages,
    header,
    image,
    pose_at,
    time_of,
    trajectory,
    write_bag,
    write_mcap,
)
from tests.support.bus import refused

ARM, GRIPPER = "/arm_controller/joint_trajectory", "/gripper_controller/commands"
MAP = {
    "version": 1,
    "cameras": ["/wrist/image_raw"],
    "state": "/joint_states",
    "actions": [ARM, {"topic": GRIPPER, "joints": ["Jaw"]}],
}


def run(command, *arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


class Imported:
    def __init__(self, bag, robot_map=None, *flags):
        self.path = bag.parent / f"out{len(list(bag.parent.iterdir()))}.mcap"
        if robot_map:
            (map_path := bag.parent / "map.yaml").write_text(yaml.safe_dump({"version": 1, **robot_map}))
            flags = ("--map", map_path, *flags)
        self.summary = json.loads(run(import_bag, bag, self.path, "--json", *flags).stdout)
        self.warnings, self.topics = "\n".join(self.summary["warnings"]), defaultdict(list)
        for entry in Recording(self.path).entries():
            self.topics[entry.message.topic.removeprefix("robot/")].append(entry.message)

    def times_s(self, topic, start_s=START_S):
        return [message.captured_s - start_s for message in self.topics[topic]]

    def state(self):
        return [dict(zip(one.state.names, one.state.values.tolist(), strict=True)) for one in self.topics["state"]]

    def actions(self, joint):
        return [message.data[joint] for message in self.topics["actions"]]

    def check_arm(self, ticks):
        """Every value and time of `arm_messages`, for these ticks."""
        times_s = [tick / RATE_HZ for tick in ticks]
        assert self.state() == [pytest.approx(pose_at(tick)) for tick in ticks]
        assert self.times_s("state") == pytest.approx(times_s, abs=1e-5) == self.times_s("camera/wrist")
        assert [one.data for one in self.topics["actions"]] == [pytest.approx(pose_at(tick + 1)) for tick in ticks]
        assert self.times_s("actions") == pytest.approx([time_s + 0.004 for time_s in times_s], abs=1e-5)
        corners = [one.image.to_rgb()[-1, -1].tolist() for one in self.topics["camera/wrist"]]
        assert corners == [[tick, 100, 20] for tick in ticks]


def joint_state(time_s, stamp_s=None, topic="/joint_states", **pose):
    fields = {"name": list(pose), "position": list(pose.values())}
    return topic, cdr.JOINT_STATE, START_S + time_s, header(START_S + time_s if stamp_s is None else stamp_s) | fields


def in_order(*messages):
    return sorted(messages, key=lambda message: message[2])


def split_bag(folder, storage, compression="none", parts=12):
    """rosbags writes one file to a bag, so several are joined as `ros2 bag record --max-bag-duration` leaves them."""
    folder.mkdir()
    messages, names, counts = list(arm_messages(2 * parts)), [], defaultdict(int)
    for part in range(parts):
        one = write_bag(folder.with_name(f"run_{part}"), messages[10 * part : 10 * part + 10], storage, compression)
        metadata = yaml.safe_load((one / "metadata.yaml").read_text())
        information = metadata["rosbag2_bagfile_information"]
        names += information["relative_file_paths"]
        shutil.move(one / names[-1], folder)
        for topic in information["topics_with_message_count"]:
            topic["message_count"] = counts[topic["topic_metadata"]["name"]] = 2 * part + 2
    information["relative_file_paths"] = names
    (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    return folder


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
@pytest.mark.parametrize("compression", ["none", "file", "message"])
def test_every_kind_of_bag_gives_the_same_recording_as_a_folder_or_a_file(tmp_path, storage, compression):
    bag = write_bag(tmp_path / "run", arm_messages(8), storage, compression, spare_bytes=8)
    bag = bag.rename(tmp_path / "a #bag?")
    before = {path: path.read_bytes() for path in bag.iterdir()}
    (whole := Imported(bag, MAP)).check_arm(range(8))
    assert [whole.summary[key] for key in ("read", "listed", "left_out", "warnings")] == [40, 40, ["/chatter"], []]
    assert before == {path: path.read_bytes() for path in bag.iterdir()}
    (file,) = [path for path in before if path.name != "metadata.yaml"]
    Imported(shutil.copy(file, tmp_path / file.name), MAP).check_arm(range(8))
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
def test_a_file_of_mcap_ros2_support(tmp_path, compression):
    Imported(write_mcap(tmp_path / "run.mcap", arm_messages(8), compression), MAP).check_arm(range(8))


@pytest.mark.parametrize(("storage", "compression"), [("mcap", "none"), ("sqlite3", "file")])
def test_a_split_bag_and_what_it_lacks(tmp_path, storage, compression):
    bag = split_bag(tmp_path / "run", storage, compression)
    (bag / "._run_0.mcap").write_text("left by macOS")
    (whole := Imported(bag, MAP)).check_arm(range(24))
    assert not whole.warnings

    next(bag.glob("run_11.*")).unlink()
    (short := Imported(bag, MAP)).check_arm(range(22))
    assert (
        "is missing" in short.warnings
        and "/joint_states: 22 messages were read, and the bag lists 24" in short.warnings
    )
    assert "is missing" in Recording(short.path).first_notes()["missing from the bag"]

    (bag / "metadata.yaml").unlink()  # then run_10 must not sort before run_2
    (bare := Imported(bag, MAP)).check_arm(range(22))
    assert bare.warnings == "metadata.yaml is missing, as when a recorder is killed, so its counts were not checked"


@pytest.mark.parametrize("kind", ["mcap", "sqlite3", "chunks", "archive"])
def test_a_torn_file_gives_what_is_whole_and_says_so(tmp_path, kind):
    messages = list(arm_messages(60, size=(40, 40)))
    if kind == "chunks":
        bag = file = write_mcap(tmp_path / "run.mcap", messages, "zstd")
    else:
        bag = write_bag(tmp_path / "run", messages, *(["mcap", "file"] if kind == "archive" else [kind]))
        file = next(bag.glob("run.*"))
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    done = Imported(bag, MAP)
    assert "torn" in done.warnings and ("the bag lists 60" in done.warnings or kind == "chunks")
    assert 20 < len(done.state()) < 60 and done.state() == [
        pytest.approx(pose_at(at)) for at in range(len(done.state()))
    ]


def test_a_killed_recorders_last_messages_are_in_its_write_ahead_log(tmp_path):
    bag = write_bag(tmp_path / "run", arm_messages(8), "sqlite3")
    with closing(sqlite3.connect(bag / "run.db3")) as database:
        rows = database.execute("SELECT * FROM messages WHERE id > 20").fetchall()
        database.executescript("DELETE FROM messages WHERE id > 20; PRAGMA journal_mode = WAL")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        database.commit()
        killed = shutil.copytree(bag, tmp_path / "killed")
    assert (killed / "run.db3-wal").stat().st_size
    Imported(killed, MAP).check_arm(range(8))


def test_a_bag_that_was_written_a_topic_at_a_time(tmp_path):
    messages = sorted(arm_messages(), key=lambda message: message[0])
    Imported(write_bag(tmp_path / "run", messages, "sqlite3"), MAP).check_arm(range(40))


def test_with_no_map_it_takes_what_needs_no_guess(tmp_path):
    jpeg = simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8))
    depth = image("16UC1", np.full((2, 2), 1234, np.uint16))
    more = [
        ("/top/image_raw/compressed", cdr.COMPRESSED_IMAGE, START_S + 0.1, {"format": "jpeg", "data": jpeg}),
        ("/top/range/image", cdr.IMAGE, START_S + 0.1, depth),
        ("/top/range/image/compressed", cdr.COMPRESSED_IMAGE, START_S + 0.1, {"format": "16UC1; jpeg compressed"}),
        joint_state(0.1, topic="/leader/joint_states", pan=1.0),
        ("/tool/wrench", cdr.WRENCH, START_S + 0.1, {}),
    ]
    bag = write_bag(tmp_path / "run", in_order(*arm_messages(8), *more))
    done = Imported(bag, None, "--task", "pick it up")
    assert done.topics.keys() == {
        "camera/wrist",
        "camera/top",
        "depth/top_range",
        "state",
        "actions",
        "motion",
        "episodes",
    }
    assert done.topics["camera/top"][0].image.data == jpeg and list(done.topics["actions"][0].data) == ["lift", "pan"]
    assert done.topics["depth/top_range"][0].depth.to_millimetres()[0, 0] == 1234
    assert f"{GRIPPER} was left out: its values have no names" in done.warnings and "/tool/wrench" in done.warnings
    assert "/leader/joint_states was left out" in done.warnings and done.state()[0] == pytest.approx(pose_at(0))
    (the_run,) = read_runs(Recording(done.path))
    assert (the_run.units, [(one.task, one.success) for one in the_run.episodes]) == ("radians", [("pick it up", None)])

    printed = run(import_bag, bag).stdout
    assert f"# - {{topic: {GRIPPER}, joints: [first_joint, second_joint]}}" in printed
    assert Imported(bag, yaml.safe_load(printed)).summary["written"] == done.summary["written"]


def test_the_maps_units_and_names(tmp_path):
    joints = {"gripper": {"ros": "Jaw", "scale": 100, "offset": 50}}
    bag = write_bag(tmp_path / "run", arm_messages(2))
    done = Imported(bag, {**MAP, "units": "degrees", "joints": joints}, "--encoding", "jpeg")
    for values, pose in ((done.state()[1], pose_at(1)), (done.topics["actions"][1].data, pose_at(2))):
        expected = {
            "lift": math.degrees(pose["lift"]),
            "pan": math.degrees(pose["pan"]),
            "gripper": 100 * pose["Jaw"] + 50,
        }
        assert values == pytest.approx(expected) and list(values) == list(expected)
    assert done.topics["camera/wrist"][0].image.encoding == "jpeg"


def test_joints_from_two_publishers_merge_until_one_goes_silent(tmp_path):
    arm = [joint_state(tick / 10, pan=tick) for tick in range(40)]
    gripper = [joint_state(tick / 10 + 0.002, Jaw=-tick) for tick in range(2, 10, 2)]
    done = Imported(write_bag(tmp_path / "run", in_order(*arm, *gripper)))
    assert done.state()[:3] == [{"pan": 2, "Jaw": -2}, {"pan": 3, "Jaw": -2}, {"pan": 4, "Jaw": -4}]
    assert done.state()[-1] == {"pan": 28, "Jaw": -8}
    assert done.warnings == "11 rows of state were left out, since Jaw had gone silent"


@pytest.mark.parametrize("clock", ["simulated", "foreign", "none"])
def test_stamps_on_another_clock(tmp_path, clock):
    messages = []
    for tick in range(10):
        stamp_s = {"simulated": 5 + tick / 40, "foreign": START_S - 100 + tick / 10, "none": 0}[clock]
        messages += [("/clock", cdr.CLOCK, START_S + tick / 10, {"clock": time_of(stamp_s)})] * (clock == "simulated")
        messages += [joint_state(tick / 10 + 0.03, stamp_s, pan=0)]
    expected_s = [tick / 10 + 0.03 * (clock != "simulated") for tick in range(10)]
    assert Imported(write_bag(tmp_path / "run", messages)).times_s("state") == pytest.approx(expected_s, abs=1e-5)


def test_a_command_stays_in_force_and_a_long_trajectory_is_followed(tmp_path):
    messages = in_order(
        *(joint_state(tick / 10, pan=1.0, Jaw=0.25) for tick in range(41)),
        (ARM, cdr.TRAJECTORY, START_S + 0.5, trajectory(["pan"], (1, [2.0]), (3, [0.0]))),
        ("/cmd_vel", cdr.TWIST, START_S + 1, {"linear": {"x": 0.5}}),
        (GRIPPER, cdr.FLOAT_ARRAY, START_S + 2, {"data": [0.75]}),
        (ARM, cdr.TRAJECTORY, START_S + 3, trajectory([])),
    )
    done = Imported(
        write_bag(tmp_path / "run", messages), {**MAP, "cameras": None, "actions": [*MAP["actions"], "/cmd_vel"]}
    )
    times_s = np.array(done.times_s("actions"))
    assert times_s[0] == 0.5 and times_s[-1] > 3.9 and np.diff(times_s).max() < 0.26
    assert done.actions("pan") == pytest.approx(np.interp(times_s, [0.5, 1.5, 3], [1, 2, 0.5]), abs=1e-4)
    assert done.actions("Jaw") == np.where(times_s < 1.999, 0.25, 0.75).tolist()
    driving_s = times_s[np.array(done.actions("x.vel")) == 0.5]
    assert (driving_s[0], driving_s[-1]) == pytest.approx((1, 1.5), abs=0.04) and set(done.actions("x.vel")) == {0, 0.5}


def test_a_pause_a_new_task_and_a_clock_set_back_each_begin_an_episode(tmp_path):
    def task(time_s, text):
        return "/nori_bus/task", cdr.STRING, START_S + time_s, {"data": text}

    messages = [
        *in_order(*arm_messages(20), task(0.1, "fold"), task(0.2, "fold"), task(0.49, "stack")),
        *arm_messages(40, start_s=START_S + 3600),
        *arm_messages(10, start_s=START_S + 10),
    ]
    done = Imported(write_mcap(tmp_path / "run.mcap", messages), MAP)
    episodes = read_runs(Recording(done.path))[0].episodes
    assert [(one.task, round(one.duration_s, 1)) for one in episodes] == [
        ("fold", 0.5),
        ("stack", 0.5),
        ("stack", 2),
        ("stack", 0.5),
    ]
    assert len(done.state()) == len(done.actions("pan")) == 70 and min(np.diff(done.times_s("state"))) > 0.049


def test_a_bad_message_is_counted_and_the_rest_are_kept(tmp_path):
    bad = [
        (GRIPPER, cdr.FLOAT_ARRAY, START_S + 0.11, {"data": [1, 2]}),
        ("/wrist/image_raw", cdr.IMAGE, START_S + 0.11, b"\0\1\0\0"),
    ]
    (done := Imported(write_bag(tmp_path / "run", in_order(*arm_messages(8), *bad)), MAP)).check_arm(range(8))
    assert f"{GRIPPER}: 1 of 9 messages cannot be used: it has 2 values for the 1 joints Jaw" in done.warnings
    assert "/wrist/image_raw: 1 of 9 messages cannot be used: it is cut short" in done.warnings


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"state": "/joint_state"}, "did you mean /joint_states?"),
        ({"actions": GRIPPER}, "does not name its values"),
        ({"actions": {"topic": GRIPPER, "joints": ["a", "b"]}}, "2 of 2 messages cannot be used"),
        ({"state": {"topic": "/joint_states", "joints": ["elbow"]}}, "never has the position of elbow"),
        ({"state": {"topic": "/joint_states", "fields": "effort"}}, "never has the effort of any joint"),
        ({"cameras": ["/chatter"]}, "is a std_msgs/msg/String, and `cameras` takes Image"),
        ({"joints": {"gripper": "jaw"}}, "did you mean Jaw?"),
    ],
)
def test_a_map_that_does_not_fit_leaves_no_file(tmp_path, keys, words):
    bag = write_bag(tmp_path / "run", arm_messages(2))
    with pytest.raises(Exception, match=words.replace("?", r"\?")):
        Imported(bag, MAP | keys)
    assert not list(tmp_path.glob("*.mcap"))


def test_what_is_no_bag_is_refused_and_nothing_is_overwritten(tmp_path):
    bag, out = write_bag(tmp_path / "run", arm_messages(2)), tmp_path / "out.mcap"
    write_bag(tmp_path / "talk", [message for message in arm_messages(2) if message[0] == "/chatter"])
    (tmp_path / "old.bag").write_text("#ROSBAG V2.0\n")
    (tmp_path / "notes.txt").write_text("hello")
    cases = {"absent": "there is no", ".": "one bag at a time", "talk": "no camera and no joint state"}
    for name, words in (cases | {"old.bag": "rosbags-convert", "notes.txt": "neither MCAP nor sqlite"}).items():
        with refused("bad_input", words):
            run(import_bag, tmp_path / name, out)
    assert "Read 10 messages of the 10 that the bag lists" in run(import_bag, bag / "metadata.yaml", out).stdout
    with refused("bad_setting", "never overwritten"):
        run(import_bag, bag, out)
    with refused("bad_input", "is a recording already"):
        run(import_bag, out, tmp_path / "again.mcap")


@pytest.mark.parametrize("kind", [("mcap", "none"), ("sqlite3", "none"), ("mcap", "file")])
def test_other_commands_say_how_to_import_a_bag(tmp_path, kind):
    bag = write_bag(tmp_path / "my run", arm_messages(1), *kind)
    for path in (bag, next(bag.glob("my run.*"))):
        for command in (["info"], ["replay", "--check", "--kind", "fake"]):
            with refused("bad_input", f"is a ROS 2 bag, not a recording: convert it with `nori-bus import '{path}'"):
                run(cli, *command, path)


class Knowing(Adapter):
    """It reads the tick in the frame's red, and knows what the arm was then told."""

    meta = Meta(chunk_hz=RATE_HZ, horizon=10, joints=JOINTS, state_names=JOINTS, cameras=("wrist",), history=2)

    def __init__(self, error: float = 0.0):
        self._error = np.array([0, error, 0])

    def warm_up(self, observation):
        pass

    def act(self, observation):
        tick = int(observation.images["wrist"][0, 0, 0])
        assert observation.state == pytest.approx([*pose_at(tick).values()]) and observation.instruction == "wave"
        assert tick == 0 or observation.past[0].images["wrist"][0, 0, 0] == tick - 1
        return np.array([[*pose_at(tick + 1 + row).values()] for row in range(10)]) + self._error


@pytest.fixture
def recording(tmp_path):
    return Imported(write_bag(tmp_path / "run", arm_messages(size=(64, 64))), MAP, "--task", "wave").path


def test_replay_holds_a_policy_against_the_bags_commands(recording, tmp_path):
    command = ["replay", recording, "--kind", f"{__name__}:Knowing", "--json", "--max-error", 1e-5]
    report = json.loads(run(cli, *command, "--act-hz", 4, "--html", tmp_path / "replay.html").stdout)
    assert (report["passed"], report["acts"], report["units"]) == (True, 8, "radians")

    failed = run(cli, *command, "--set", "error=0.25", "--episode", 1)
    errors = {joint: figures["max_error"] for joint, figures in json.loads(failed.stdout)["joints"].items()}
    assert failed.exit_code == 1 and errors == pytest.approx({"pan": 0, "lift": 0.25, "Jaw": 0}, abs=1e-5)
    with refused("bad_input", "no commands to compare with"):
        run(cli, "replay", Imported(tmp_path / "run", {"state": "/joint_states"}).path, "--kind", "fake")


def test_the_recording_is_summed_up_reported_and_played(recording, rig, tmp_path):
    info = json.loads(run(cli, "info", recording, "--json").stdout)
    assert info["notes"]["imported from"] == "run" and not info["faults"]
    assert (info["topics"]["robot/state"]["messages"], info["topics"]["robot/state"]["units"]) == (40, "radians")
    page = tmp_path / "report.html"
    reported = run(cli, "report", recording, "--html", page)
    assert reported.exit_code == 0, reported.output
    assert all(word in page.read_text() for word in ("wave", "wrist", "lift"))
    assert run(cli, "results", recording).exit_code == 0

    node = rig.node()
    with rig.client(node, "boss", "admin").subscribe("robot/state") as heard:
        played = run(
            cli, "replay", recording, "--speed", 10, "--node", node.address, "--keys", rig.bundle("boss", "admin")
        )
        assert played.exit_code == 0 and set(heard.get(20).state.names) == set(JOINTS)


@pytest.mark.slow
def test_the_recording_exports_to_lerobot(recording, tmp_path):
    from tests.support.datasets import load

    assert run(cli, "export", recording, tmp_path / "dataset", "--no-video").exit_code == 0
    dataset = load(tmp_path / "dataset")
    assert (dataset.fps, len(dataset), dataset.features["action"]["names"]) == (RATE_HZ, 40, ["lift", "pan", "Jaw"])
    for tick in (0, 17, 39):
        row = dataset[tick]
        assert row["task"] == "wave" and round(row["observation.images.wrist"][0, 0, 0].item() * 255) == tick
        assert row["observation.state"].tolist() == pytest.approx(
            [pose_at(tick)[name] for name in ("lift", "pan", "Jaw")]
        )
        assert row["action"].tolist() == pytest.approx([pose_at(tick + 1)[name] for name in ("lift", "pan", "Jaw")])
