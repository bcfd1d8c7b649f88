"""A model's servos as named joints. A servo is an actuator that pulls towards a position, or towards a velocity."""

import logging
import math
from dataclasses import dataclass

import mujoco

from nori_bus.errors import BusError, listing

log = logging.getLogger(__name__)

_PLAIN_DYNAMICS = (mujoco.mjtDyn.mjDYN_NONE, mujoco.mjtDyn.mjDYN_FILTER, mujoco.mjtDyn.mjDYN_FILTEREXACT)
_ON_A_JOINT = (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)


@dataclass(frozen=True)
class Servo:
    """It settles where MuJoCo's length, or velocity, of the actuator is `gain * control + bias`."""

    index: int
    control_index: int
    is_velocity: bool
    gain: float
    bias: float
    control_range: tuple[float, float]
    scale: float  # our value is `scale * length + offset`
    offset: float = 0.0

    def read(self, data: mujoco.MjData) -> float:
        length = (data.actuator_velocity if self.is_velocity else data.actuator_length)[self.index]
        return float(self.scale * length + self.offset)

    def command(self, data: mujoco.MjData, target: float) -> float:
        """The target that the control's range allows."""
        low, high = self.control_range
        wanted = ((target - self.offset) / self.scale - self.bias) / self.gain
        data.ctrl[self.control_index] = control = min(max(wanted, low), high)
        return target if control == wanted else self.scale * (self.gain * control + self.bias) + self.offset


def find_servos(model: mujoco.MjModel, *, in_degrees: bool) -> dict[str, Servo]:
    """By name. Other actuators are left at zero."""
    servos, others = {}, []
    for index in range(len(model.actuator_trntype)):
        target = model.actuator_trnid[index, 0]
        joint = model.joint(target) if int(model.actuator_trntype[index]) in _ON_A_JOINT else None
        name = mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_ACTUATOR, index) or (joint and joint.name)
        name = name if name and name not in servos else f"actuator{index}"
        is_hinge = joint is not None and joint.type[0] == mujoco.mjtJoint.mjJNT_HINGE
        if servo := _servo(model, index, math.degrees(1) if in_degrees and is_hinge else 1.0):
            servos[name] = servo
        else:
            others.append(name)
    if not servos:
        raise BusError(
            "unsupported", f"the model has no <position> or <velocity> actuator; its actuators are: {listing(others)}"
        )
    if others:
        log.warning("these actuators take neither a position nor a velocity, and stay at zero: %s", listing(others))
    return servos


def _servo(model: mujoco.MjModel, index: int, unit: float) -> Servo | None:
    """The force is `gain * control + constant + spring * length + damper * velocity`."""
    gain, (constant, spring, damper) = model.actuator_gainprm[index, 0], model.actuator_biasprm[index, :3]
    pull = -(spring or damper)
    if not (
        model.actuator_gaintype[index] == mujoco.mjtGain.mjGAIN_FIXED
        and model.actuator_biastype[index] == mujoco.mjtBias.mjBIAS_AFFINE
        and int(model.actuator_dyntype[index]) in _PLAIN_DYNAMICS
        and gain
        and pull > 0
    ):
        return None
    # An actuator may have several controls and several outputs, so each has an address of its own.
    control, output = int(model.actuator_ctrladr[index]), int(model.actuator_outadr[index])
    low, high = model.actuator_ctrlrange[control] if model.actuator_ctrllimited[control] else (-math.inf, math.inf)
    scale = unit / float(model.actuator_gear[output, 0] or 1.0)
    return Servo(
        output, control, not spring, float(gain / pull), float(constant / pull), (float(low), float(high)), scale
    )
