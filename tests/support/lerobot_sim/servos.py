"""Six STS3215 servos behind a pseudo-terminal, for LeRobot's own SO-101 class to talk to. They move at once."""

import json
import os
import select
import threading
import time
import tty
from typing import NamedTuple

from tests.support.bus import JOINTS

_PING, _READ, _WRITE, _SYNC_READ, _SYNC_WRITE = 1, 2, 3, 0x82, 0x83
_MODEL, _MAX_POSITION, _TORQUE, _GOAL, _POSITION = 3, 11, 40, 42, 56  # register addresses
_STEPS = 4095


class Write(NamedTuple):
    time_s: float
    joint: str
    register: str  # goal, in degrees, or torque
    value: float


class Servos:
    def __init__(self):
        self.log = []
        self.is_unplugged = False
        self.goals_written = 0
        self._registers = {id_: bytearray(256) for id_ in range(1, 7)}
        for registers in self._registers.values():
            for address, value in ((_MODEL, 777), (_MAX_POSITION, _STEPS), (_POSITION, 2048)):
                registers[address : address + 2] = value.to_bytes(2, "little")
        self._line, self._far_end = os.openpty()
        tty.setraw(self._far_end)
        self.port = os.ttyname(self._far_end)
        self._is_open = True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._is_open = False
        self._thread.join()
        os.close(self._line)
        os.close(self._far_end)

    def save_calibration(self, path):
        whole_range = {"drive_mode": 0, "homing_offset": 0, "range_min": 0, "range_max": _STEPS}
        path.write_text(json.dumps({joint: {"id": id_, **whole_range} for id_, joint in enumerate(JOINTS, 1)}))

    def turn_torque_on(self):
        for registers in self._registers.values():
            registers[_TORQUE] = 1

    @property
    def torque(self):
        return {bool(registers[_TORQUE]) for registers in self._registers.values()}

    def degrees(self, joint):
        steps = int.from_bytes(self._registers[JOINTS.index(joint) + 1][_POSITION : _POSITION + 2], "little")
        return _degrees(steps)

    def move_by_hand(self, joint, degrees):
        assert self.torque == {False}, "a hand cannot move a servo that is on"
        steps = round(degrees * _STEPS / 360 + _STEPS / 2)
        self._registers[JOINTS.index(joint) + 1][_POSITION : _POSITION + 2] = steps.to_bytes(2, "little")

    def _serve(self):
        pending = b""
        while self._is_open:
            if select.select([self._line], [], [], 0.1)[0]:
                pending += os.read(self._line, 4096)
            while len(pending) > 3 and len(pending) >= (size := pending[3] + 4):  # FF FF id length op ... checksum
                self._obey(pending[2], pending[4], pending[5 : size - 1])
                pending = pending[size:]

    def _obey(self, id_, operation, data):
        if self.is_unplugged:
            return
        if operation == _SYNC_WRITE:
            for at in range(2, len(data), data[1] + 1):
                self._write(data[at], data[0], data[at + 1 : at + 1 + data[1]])
        elif operation in (_READ, _SYNC_READ):
            for asked in data[2:] or [id_]:
                self._answer(asked, self._registers[asked][data[0] : data[0] + data[1]])
        else:
            assert operation in (_PING, _WRITE)
            if data:
                self._write(id_, data[0], data[1:])
            self._answer(id_, b"")

    def _write(self, id_, address, value):
        self._registers[id_][address : address + len(value)] = value
        if address == _GOAL:
            self._registers[id_][_POSITION : _POSITION + 2] = value[:2]
            self.goals_written += 1
            degrees = _degrees(int.from_bytes(value[:2], "little"))
            self.log.append(Write(time.monotonic(), JOINTS[id_ - 1], "goal", degrees))
        elif address == _TORQUE:
            self.log.append(Write(time.monotonic(), JOINTS[id_ - 1], "torque", value[0]))

    def _answer(self, id_, data):
        body = bytes([id_, len(data) + 2, 0, *data])
        os.write(self._line, b"\xff\xff" + body + bytes([~sum(body) & 0xFF]))


def _degrees(steps):
    return (steps - _STEPS / 2) * 360 / _STEPS
