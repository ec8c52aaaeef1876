"""The legged tasks' observation: its fields, and the function that writes the on-board ones.

`write_observation` has no side effects and reads no simulator, so the same code runs on a real robot.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from ...core.fields import PRIVILEGED, Field
from ...math import geometry as g
from ...math.compiled import Record, compiled
from ...robots.kinematics import allocate_jacobian, compute_tip_pose
from ...robots.legged import FOOT_COUNT
from ...robots.legged_params import Layout, get_goal_origin
from ...robots.symmetry import AXIAL, POLAR
from .onboard import ARM_HINT_BOUND
from .ranges import MAX_HAND_PAYLOAD, MAX_PAYLOAD
from .terrain_observations import HEIGHT_SCAN

HINT_KEYS = ("arm_hint", "legs_hint", "legs_trust")
CONTROLLER_ACTION = "controller_action"
WORLD_GOAL = "world_goal"
MAX_OBSERVED_DISTANCE = 2.0  # m; a farther target is observed at this distance, in its direction
OPTIONAL_GROUPS = {
    "vy_command": (Field("vy_command", 1, "m/s", "heading", 3, "leftward speed", (-1,)),),
    "height_command": (Field("height_command", 1, "m", "world", 3, "the base's height over the ground", (1,)),),
    "pitch_command": (Field("pitch_command", 1, "rad", "base", 1, "nose down, from the ground's pitch", (1,)),),
    WORLD_GOAL: (
        Field("target_pos", 3, "m", "goal", 10, "the hand's target; beyond 2 m, its direction at 2 m", POLAR),
        Field("target_axes", 6, "", "goal", 1, "its x and y axes", POLAR + AXIAL),
        Field("target_polar", 2, "m, rad", "goal", 4, "its horizontal distance and its bearing", (1, -1)),
    ),
}
"""The keys that are observed only under the commands or the goal frame of their name."""


def build_proprioception_fields(layout: Layout) -> tuple[Field, ...]:
    joint_count = layout.joint_count
    return (
        Field("tilt", 2, "rad", "base", math.pi, "roll and pitch", AXIAL[:2]),
        Field("angular_velocity", 3, "rad/s", "base", 30, "from the gyroscope", AXIAL),
        Field(
            "joint_pos",
            joint_count,
            "rad",
            "",
            2 * math.pi,
            "offsets from the default angles; arm, then legs",
            "joints",
        ),
        Field("joint_vel", joint_count, "rad/s", "", 60, "joint speeds", "joints"),
        Field("foot_contact", FOOT_COUNT, "", "", 1, "1 on the ground: FR, FL, RR, RL", "feet"),
        Field("last_action", joint_count, "", "", 1, "as applied: the arm's rates, then the legs' offsets", "joints"),
        Field(
            "arm_strain",
            layout.arm_joint_count,
            "rad",
            "",
            2 * math.pi,
            "each arm joint's target minus its angle",
            "arm",
        ),
        Field("odometry", 3, "m/s", "heading", 10, "base velocity, if the feet on the ground do not slip", POLAR),
        Field("leg_height", 1, "m", "heading", layout.size_class, "base height over the feet on the ground", (1,)),
    )


def _build_command_fields(layout: Layout) -> tuple[Field, ...]:
    """Without an arm, the hand's fields have no width."""
    hand_fields = (
        Field("goal_pos", 3, "m", "goal", 2 * layout.size_class, "the hand's goal", POLAR),
        Field("goal_axes", 6, "", "goal", 1, "its x and y axes", POLAR + AXIAL),
        Field("goal_velocity", 6, "m/s, rad/s", "goal", 20, "its motion over the last step", POLAR + AXIAL),
        Field(
            "hand_error", 6, "m, rad", "goal", 4, "from the hand to the goal: offset and rotation vector", POLAR + AXIAL
        ),
    )
    return (
        Field("speed_command", 2, "m/s, rad/s", "heading", 3, "forward speed and yaw rate", (1, -1)),
        # The mirror image of a trot is the same trot half a cycle later.
        Field(
            "clock",
            3,
            "",
            "",
            1,
            "sine and cosine of the trot phase, times the third: 1 walking, 0 standing",
            (-1, -1, 1),
        ),
        *(field if layout.arm_joint_count else field._replace(width=0, mirror=()) for field in hand_fields),
    )


def _build_privileged_fields(layout: Layout) -> tuple[Field, ...]:
    return (
        Field("payload", 1, "kg", "", MAX_PAYLOAD, "added to the arm's base", (1,)),
        Field("hand_payload", 1, "kg", "", MAX_HAND_PAYLOAD, "added at the hand point", (1,)),
        Field("payload_offset", 3, "m", "base", 0.5, "shift of the arm base's centre of mass", POLAR),
        Field("trunk_offset", 3, "m", "base", 0.5, "shift of the trunk's centre of mass", POLAR),
        Field("strength", layout.joint_count, "", "", 1.5, "factor on each joint's PD torque", "joint_order"),
        Field("friction", 1, "", "", 10, "between feet and ground", (1,)),
        Field("action_delay", 1, "s", "", 1, "this episode's", (1,)),
        Field("base_velocity", 3, "m/s", "heading", 20, "true linear velocity", POLAR),
        Field("base_height", 1, "m", "world", 5, "over the ground under the base", (1,)),
        Field("true_tilt", 2, "rad", "base", math.pi, "roll and pitch, without noise", AXIAL[:2]),
    )


def build_groups(layout: Layout) -> dict[str, tuple[Field, ...]]:
    """Return every field that a robot with `layout` can observe, by key."""
    arm_meaning = "the arm action that inverse kinematics suggests"
    legs_meaning = "the leg action of a simple trot that balances the load"
    return {
        "state": build_proprioception_fields(layout) + _build_command_fields(layout),
        "arm_hint": (Field("arm_hint", layout.arm_joint_count, "", "", ARM_HINT_BOUND, arm_meaning, "arm"),),
        "legs_hint": (Field("legs_hint", layout.leg_joint_count, "", "", 1, legs_meaning, "legs"),),
        "legs_trust": (Field("legs_trust", 1, "", "", 10, "the weight of `legs_hint`: 1 walking, 8 standing", (1,)),),
        **OPTIONAL_GROUPS,
        PRIVILEGED: _build_privileged_fields(layout),
    }


def select_groups(
    groups: Mapping[str, Sequence[Field]], controller_mode: str, optional_keys: Collection[str]
) -> dict[str, Sequence[Field]]:
    """Return the observation's keys for a value of the keyword `controller`, with those of `optional_keys`.

    With "residual" the hints have another key, so that no policy adds them to its action a second time.
    """
    groups = {
        key: fields
        for key, fields in groups.items()
        if key in optional_keys or key not in (*OPTIONAL_GROUPS, HEIGHT_SCAN)
    }
    if controller_mode == "observe":
        return {key: fields for key, fields in groups.items() if any(field.width for field in fields)}
    selected = {key: fields for key, fields in groups.items() if key not in HINT_KEYS}
    if controller_mode == "residual":
        selected[CONTROLLER_ACTION] = (*groups["arm_hint"], *groups["legs_hint"])
    return selected


@compiled
def write_observation(out: Record, onboard: Record, sensors: Record, command: Record, params: Record) -> None:
    """Fill every field of `out` but the privileged ones, after `update_onboard_state`."""
    g.copy_into(out.tilt, sensors.tilt)
    g.copy_into(out.angular_velocity, sensors.angular_velocity)
    for joint in range(len(params.default)):
        out.joint_pos[joint] = sensors.joint_pos[joint] - params.default[joint]
    g.copy_into(out.joint_vel, sensors.joint_vel)
    g.copy_into(out.foot_contact, sensors.foot_contact)
    g.copy_into(out.last_action, onboard.action)
    for joint in range(params.arm.size):
        out.arm_strain[joint] = onboard.target[joint] - sensors.joint_pos[joint]
    g.copy_into(out.odometry, onboard.odometry)
    out.leg_height[0] = onboard.height

    if params.has_world_goal:
        _write_target_observation(out, command)
    else:
        g.copy_into(out.speed_command, (command.vx, command.yaw_rate))
    out.vy_command[0], out.height_command[0], out.pitch_command[0] = command.vy, command.height, command.pitch
    angle = 2 * math.pi * onboard.gait_clock.phase
    g.copy_into(out.clock, g.scale((math.sin(angle), math.cos(angle), 1.0), onboard.gait_clock.walking))
    if params.arm.size:
        _write_hand_observation(out, onboard, sensors, command, params)
    if params.has_controller:
        g.copy_into(out.arm_hint, onboard.controller.output.arm_hint)
        g.copy_into(out.legs_hint, onboard.controller.output.legs_hint)
        out.legs_trust[0] = onboard.controller.output.legs_trust


@compiled
def _write_target_observation(out: Record, command: Record) -> None:
    (x, y, z), quat = g.vec(command.target_pos), g.quat(command.target_quat)
    distance = math.hypot(x, y)
    factor = MAX_OBSERVED_DISTANCE / max(distance, MAX_OBSERVED_DISTANCE)
    g.copy_into(out.target_pos, (factor * x, factor * y, z))
    g.copy_into(out.target_axes, g.rotate(quat, (1.0, 0.0, 0.0)) + g.rotate(quat, (0.0, 1.0, 0.0)))
    g.copy_into(out.target_polar, (factor * distance, math.atan2(y, x)))


@compiled
def _write_hand_observation(out: Record, onboard: Record, sensors: Record, command: Record, params: Record) -> None:
    goal, goal_quat = g.vec(command.goal_pos), g.quat(command.goal_quat)
    g.copy_into(out.goal_pos, goal)
    g.copy_into(out.goal_axes, g.rotate(goal_quat, (1.0, 0.0, 0.0)) + g.rotate(goal_quat, (0.0, 1.0, 0.0)))
    g.copy_into(out.goal_velocity, onboard.goal_velocity)
    tilt = g.from_rpy(sensors.tilt[0], sensors.tilt[1], 0.0)
    hand_pos, hand_quat = compute_tip_pose(params.arm, sensors.joint_pos, allocate_jacobian())
    offset = g.sub(g.add(get_goal_origin(params, tilt, onboard.height), goal), g.rotate(tilt, hand_pos))
    g.copy_into(out.hand_error, offset + g.compute_rotation_error(g.multiply(tilt, hand_quat), goal_quat))


@compiled
def write_base_motion(out: Record, signals: Record) -> None:
    """Fill the privileged fields that change. The others are set when an episode is sampled."""
    roll, pitch, _ = g.to_rpy(g.quat(signals.base_quat))
    g.copy_into(out.base_velocity, signals.base_lin_vel_h)
    out.base_height[0] = signals.height
    g.copy_into(out.true_tilt, (roll, pitch))
