"""The ground-truth signals, which only a simulator provides. Metrics, rewards and users' terms read them."""

import math

from ...core.fields import Signal
from ...math import geometry as g
from ...math.compiled import Record, compiled
from ...robots.kinematics import allocate_jacobian, compute_tip_pose
from .events import OBJECT
from .observations import PAIR, PALM, THUMB
from .params import ARM_JOINT_COUNT, DT

METRIC_SIGNALS = (
    Signal("is_success", "", "1 in the step of a success"),
    Signal("object_distance", "m", "from between the fingertips to the object's centre"),
    Signal("lift_height", "m", "above the resting height"),
    Signal("gripping", "", "1 while both sides of the hand touch the object"),
    Signal("base_hit_desk", "", "1 in the step of that failure"),
    Signal("arm_hit", "", "1 in the step of that failure"),
    Signal("object_fell", "", "1 in the step of that failure"),
)
SIGNALS = (
    *METRIC_SIGNALS,
    Signal("failed", "", "1 in the step of any failure"),
    Signal("steps_left", "", "until the time limit; with no limit, the default episode length"),
    Signal("hand_offset", "m", "horizontally from the object"),
    Signal("hand_above", "m", "of the fingertips over the object's centre"),
    Signal("object_half_height", "m", ""),
    Signal("approach_speed", "m/s", "between the hand and the object"),
    Signal("closure", "", "0 open, 1 closed"),
    Signal("base_offset", "m", "of the object from its ideal position, base frame", (2,)),
    Signal("roughness", "", "accumulated displacement of the object, impact force, and depth below its centre"),
    Signal("arm_effort", "", "the squared arm action"),
    Signal("base_effort", "", "the squared base action"),
    Signal("arm_action_change", "", "squared"),
    Signal("base_action_change", "", "squared"),
    Signal("object_pos", "m", "world frame", (3,)),
    Signal("object_in_gripper", "m", "gripper frame", (3,)),
    Signal("ee_pos", "m", "between the fingertips, world frame", (3,)),
    Signal("ee_quat", "", "w, x, y, z; world frame", (4,)),
    Signal("joint_pos", "rad", "of the arm", (ARM_JOINT_COUNT,)),
    Signal("joint_vel", "rad/s", "", (ARM_JOINT_COUNT,)),
    Signal("joint_torque", "N·m", "", (ARM_JOINT_COUNT,)),
)


@compiled
def compute_signals(out: Record, env: Record, state: Record, setup: Record, params: Record) -> None:
    hand, hand_quat = compute_tip_pose(params.arm, state.joint_pos, allocate_jacobian())
    in_base, in_world = g.vec(env.sensors.object_in_base), g.vec(state.prop_pose[OBJECT])
    offset, peak = g.sub(in_base, hand), state.peak_contact_force
    in_gripper = g.quat_rotate_inverse(hand_quat, offset)
    out.approach_speed = g.norm(g.sub(in_gripper, g.vec(out.object_in_gripper))) / DT if env.steps else 0.0
    out.object_distance, out.hand_offset, out.hand_above = g.norm(offset), math.hypot(offset[0], offset[1]), -offset[2]
    out.lift_height = in_world[2] - setup.prop_pose[OBJECT, 2]
    out.gripping = state.contact_force[THUMB] > 0 and state.contact_force[PAIR] > 0
    out.closure = 1 - (state.joint_pos[ARM_JOINT_COUNT] + state.joint_pos[ARM_JOINT_COUNT + 1]) / (
        2 * params.default[ARM_JOINT_COUNT]
    )
    object_displacement = (1 - out.gripping) * math.hypot(
        in_world[0] - out.object_pos[0], in_world[1] - out.object_pos[1]
    )
    impact_force = peak[PALM] + (1 - out.gripping) * (peak[THUMB] + peak[PAIR])
    overshoot_depth = max(0.0, -out.hand_above) if out.lift_height < 0.01 else 0.0
    out.roughness = (
        out.roughness + (object_displacement + overshoot_depth) / 0.05 + min(impact_force / 200, 0.5)
        if env.steps
        else 0.0
    )
    g.copy_into(out.base_offset, (in_base[0] - params.stand_off[0], in_base[1] - params.stand_off[1]))
    g.copy_into(out.object_pos, in_world)
    g.copy_into(out.object_in_gripper, in_gripper)
    base_quat = g.quat(state.base_quat)
    g.copy_into(out.ee_pos, g.add(g.vec(state.base_pos), g.rotate(base_quat, hand)))
    g.copy_into(out.ee_quat, g.multiply(base_quat, hand_quat))
    g.copy_into(out.joint_pos, state.joint_pos[:ARM_JOINT_COUNT])
    g.copy_into(out.joint_vel, state.joint_vel[:ARM_JOINT_COUNT])
    g.copy_into(out.joint_torque, state.joint_torque[:ARM_JOINT_COUNT])
