"""The Husky's observation. `write_observation` reads no simulator, so the same code runs on a real robot."""

import math

from ...core.fields import Field
from ...math import geometry as g
from ...math.compiled import Record, compiled
from ...robots.kinematics import allocate_jacobian, compute_tip_pose
from .events import DESK, OBJECT
from .params import ARM_JOINT_COUNT, FINGER_COUNT

CLOSE_UP_SCALE = 0.06  # m
THUMB, PAIR, PALM, OBJECT_ELSEWHERE, BASE_ON_DESK, ARM_HIT = range(6)  # the scene's contacts

FIELDS = (
    Field("object_in_gripper", 3, "m", "gripper", 25, "from the point between the fingertips to the object's centre"),
    Field(
        "object_close_up", 3, "", "gripper", 1, f"tanh of the same over {CLOSE_UP_SCALE} m, which resolves millimetres"
    ),
    Field("object_in_base", 3, "m", "base", 25, "the object's centre"),
    Field("gripper_in_base", 3, "m", "base", 2, "the point between the fingertips"),
    Field("arm_joint_pos", ARM_JOINT_COUNT, "rad", "", 2 * math.pi, "shoulder pan to wrist 3"),
    Field("arm_joint_vel", ARM_JOINT_COUNT, "rad/s", "", 10, "their speeds"),
    Field("gripper_gap", 1, "m", "", 0.2, "between the fingers"),
    Field("gripper_closing", 1, "", "", 1, "the last gripper action"),
    Field("finger_contact", FINGER_COUNT, "", "", 1, "1 where the thumb, or the two fingers, touch the object"),
    Field("base_speed", 2, "m/s, rad/s", "base", 3, "forward speed and yaw rate"),
)
PRIVILEGED_FIELDS = (
    Field("desk_pose", 3, "m, m, rad", "base", 25, "x, y and yaw"),
    Field("desk_height", 1, "m", "world", 1, "of its top"),
    Field("object_size", 3, "m", "object", 1, "full extents"),
    Field("object_mass", 1, "kg", "", 10, ""),
    Field("object_axes", 6, "", "base", 1, "its x and z axes"),
)


@compiled
def write_observation(out: Record, onboard: Record, sensors: Record, params: Record) -> None:
    hand, hand_quat = compute_tip_pose(params.arm, sensors.joint_pos, allocate_jacobian())
    offset = g.quat_rotate_inverse(hand_quat, g.sub(g.vec(sensors.object_in_base), hand))
    g.copy_into(out.object_in_gripper, offset)
    for axis in range(3):
        out.object_close_up[axis] = math.tanh(offset[axis] / CLOSE_UP_SCALE)
    g.copy_into(out.object_in_base, sensors.object_in_base)
    g.copy_into(out.gripper_in_base, hand)
    g.copy_into(out.arm_joint_pos, sensors.joint_pos[:ARM_JOINT_COUNT])
    g.copy_into(out.arm_joint_vel, sensors.joint_vel[:ARM_JOINT_COUNT])
    out.gripper_gap[0] = sensors.joint_pos[ARM_JOINT_COUNT] + sensors.joint_pos[ARM_JOINT_COUNT + 1]
    out.gripper_closing[0] = onboard.closing
    g.copy_into(out.finger_contact, sensors.finger_contact)
    g.copy_into(out.base_speed, sensors.base_speed)


@compiled
def read_sensors(sensors: Record, privileged: Record, state: Record) -> None:
    """Fill `sensors`, and the fields of `privileged` that change during an episode, from the engine's state."""
    pos, to_base = g.vec(state.base_pos), g.inverse(g.quat(state.base_quat))
    g.copy_into(sensors.joint_pos, state.joint_pos[: ARM_JOINT_COUNT + FINGER_COUNT])
    g.copy_into(sensors.joint_vel, state.joint_vel[: ARM_JOINT_COUNT + FINGER_COUNT])
    g.copy_into(sensors.finger_contact, (state.contact_force[THUMB] > 0, state.contact_force[PAIR] > 0))
    g.copy_into(sensors.base_speed, (g.rotate(to_base, g.vec(state.base_lin_vel))[0], state.base_ang_vel[2]))
    g.copy_into(sensors.object_in_base, g.rotate(to_base, g.sub(g.vec(state.prop_pose[OBJECT]), pos)))

    desk = g.rotate(to_base, g.sub(g.vec(state.prop_pose[DESK]), pos))
    g.copy_into(
        privileged.desk_pose, (desk[0], desk[1], g.to_rpy(g.multiply(to_base, g.quat(state.prop_pose[DESK, 3:])))[2])
    )
    object_quat_b = g.multiply(to_base, g.quat(state.prop_pose[OBJECT, 3:]))
    g.copy_into(
        privileged.object_axes, g.rotate(object_quat_b, (1.0, 0.0, 0.0)) + g.rotate(object_quat_b, (0.0, 0.0, 1.0))
    )
