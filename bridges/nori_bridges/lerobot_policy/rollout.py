"""What `lerobot-rollout` does not tell its policy: the robot's joint names, and how chunks will be played.

LeRobot hands a policy bare vectors, and where the names differ it joins them to the robot by position. So
the proxy parses the same command line, and matches the names itself.
"""

import logging
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nori_bridges.lerobot_policy.receipts import why_unknown
from nori_bus import BusError, Meta, State
from nori_bus.sdk import Floats, listing, order_state, short_joint_name

log = logging.getLogger(__name__)


class Rollout:
    """A robot's vectors, in its own order, joined by name to a policy's."""

    def __init__(
        self,
        meta: Meta,
        state_names: Sequence[str],
        action_names: Sequence[str],
        max_rows: int,
        doubt: str | None = None,
    ) -> None:
        self.max_rows = max_rows
        self.doubt = doubt  # why we cannot know that a stop holds this robot
        self._state_names = tuple(state_names)
        self._action_names = tuple(action_names)
        self._columns = _columns(meta, action_names)
        if meta.state_dim:
            order_state(meta, State(values=np.zeros(len(state_names), np.float32), names=self._state_names))

    @classmethod
    def of_this_process(cls, meta: Meta) -> "Rollout | None":
        """None in any program but `lerobot-rollout`."""
        if not is_running("lerobot_rollout"):
            return None
        config = _parse_command_line()
        if meta.chunk_hz and not math.isclose(config.fps, meta.chunk_hz):
            raise BusError(
                "bad_setting",
                f"the policy gives {meta.chunk_hz:g} rows a second and LeRobot would play {config.fps:g}: "
                f"pass --fps={meta.chunk_hz:g}",
            )
        return cls(meta, *_names(config.robot), _max_rows(config.inference, meta), why_unknown(config))

    def named(self, state: Floats) -> dict[str, float]:
        return dict(zip(self._state_names, state.tolist(), strict=True))

    def as_action(self, row: Floats) -> dict[str, float]:
        return dict(zip(self._action_names, row.tolist(), strict=True))

    def in_robot_order(self, actions: Floats) -> Floats:
        return actions[:, self._columns]

    def still(self, target: Floats | None, state: Floats) -> Floats:
        """The row that stays at `target`, or with none at the measured pose. All but positions are zero."""
        measured = self.named(state)
        row = np.zeros(len(self._action_names), np.float32)
        for at, name in enumerate(self._action_names):
            if name.endswith(".pos") or (name in measured and not name.endswith(".vel")):
                if target is None and name not in measured:
                    raise BusError("stopped", f"the robot is stopped, and does not say where to hold {name}")
                row[at] = measured[name] if target is None else target[at]
        return row


def is_running(script: str) -> bool:
    return Path(sys.argv[0]).stem.replace("-", "_") == script


def _columns(meta: Meta, action_names: Sequence[str]) -> list[int]:
    if not meta.joints:
        raise BusError(
            "bad_setting",
            f"the policy does not name its joints: give the node --set joints=a,b,... in the policy's order; "
            f"the robot has {listing(action_names)}",
        )
    column = {short_joint_name(name): at for at, name in enumerate(meta.joints)}
    if sorted(column) != sorted(map(short_joint_name, action_names)):
        raise BusError(
            "bad_setting", f"the policy drives {listing(meta.joints)} and the robot has {listing(action_names)}"
        )
    return [column[short_joint_name(name)] for name in action_names]


def _parse_command_line() -> Any:
    from lerobot.configs import parser
    from lerobot.rollout import RolloutConfig

    def parsed(config: RolloutConfig) -> RolloutConfig:
        return config

    return parser.wrap()(parsed)()


def _names(robot_config: Any) -> tuple[list[str], list[str]]:
    """Of the state and the action, as LeRobot picks them. The robot is built, and never connected."""
    from lerobot.robots import make_robot_from_config

    robot = make_robot_from_config(robot_config)
    is_sim = robot_config.type == "sim"
    endings = "" if is_sim else (".pos", ".vel")
    state = [name for name, kind in robot.observation_features.items() if kind is float and name.endswith(endings)]
    actions = [name for name in robot.action_features if name.endswith(endings)]
    if is_sim:
        robot.disconnect()  # it has built its simulator
    return state, actions


def _max_rows(inference: Any, meta: Meta) -> int:
    """A stop reaches LeRobot's background queue only with the next chunk, so it must always want one."""
    if inference.type != "rtc":
        return meta.horizon
    if not inference.rtc.enabled:
        raise BusError("bad_setting", "with --inference.rtc.enabled=false, a stop would wait behind whole chunks")
    if inference.queue_threshold < 1:
        raise BusError("bad_setting", "--inference.queue_threshold must be at least 1")
    if inference.queue_threshold < meta.horizon:
        log.warning(
            "playing at most %d of a chunk's %d rows, so that a stop gets through; a slow policy needs "
            "--inference.queue_threshold=%d",
            *(inference.queue_threshold, meta.horizon, meta.horizon),
        )
    return min(meta.horizon, int(inference.queue_threshold))
