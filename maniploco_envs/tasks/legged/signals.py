"""The ground-truth signals, which only a simulator provides. Metrics, rewards and users' terms read them."""

import math

import numpy as np

from ...controllers.gait_clock import compute_foot_lift
from ...controllers.leg_odometry import compute_foot_motion
from ...core.fields import Signal
from ...math import geometry as g
from ...math.compiled import Record, Records, compiled
from ...robots.kinematics import allocate_jacobian, compute_tip_pose
from ...robots.legged import FOOT_COUNT
from ...robots.legged_params import CONTROL_RATE, DT, Layout, get_goal_origin
from ...terrains.ground import get_ground_height, get_smoothed_height, is_flat
from .commands import is_standing
from .sensors import CONTACT_FORCE_THRESHOLD
from .terminations import has_fallen

BAD_CONTACT_INDEX = FOOT_COUNT  # the scene's contacts are the four feet, and then every other collision
TRACK_MARGIN = 0.05  # m outside each foot's default position
OVERSPEED_FRACTION = 0.9
ARRIVAL_DISTANCE = 0.1  # m
CLEARANCE_FACTOR = 1.3  # on the swing height, for `clearance_error`
LOOK_AHEAD_DISTANCE = 0.15  # m from a foot, for the Go1
PER_JOINT = (-1,)  # `build_signals` fills in the robot's joint count
PER_FOOT = (FOOT_COUNT,)

METRIC_SIGNALS = (
    Signal("ee_position_error", "m", "from the hand to the goal"),
    Signal("ee_orientation_error", "rad", "geodesic"),
    Signal("vx_error", "m/s", "absolute, in the heading frame"),
    Signal("yaw_rate_error", "rad/s", "absolute"),
    Signal("lateral_speed", "m/s", "absolute, in the heading frame"),
    Signal("base_angular_acceleration", "rad/s²", "its magnitude, over one control step"),
    Signal("power", "W", "`arm_power` plus `leg_power`"),
    Signal("foot_slip", "m/s", "the mean horizontal speed of the centres of the feet on the ground"),
    Signal("bad_contact", "", "1 if anything touches but feet on the ground"),
)
SIGNALS = (
    *METRIC_SIGNALS,
    Signal("vy_error", "m/s", "absolute, in the heading frame"),
    Signal("height_error", "m", "absolute"),
    Signal("pitch_error", "rad", "absolute"),
    Signal("arrived", "", "1 once the hand has come within 0.1 m of its world-frame target"),
    Signal("arrived_position_error", "m", "`ee_position_error` times `arrived`"),
    Signal("terrain_level", "", "the curriculum's, from 0 to 5"),
    Signal("terrain_index", "", "the episode's entry in the keyword `terrain`"),
    Signal("base_pos", "m", "world frame", (3,)),
    Signal("base_quat", "", "w, x, y, z", (4,)),
    Signal("base_lin_vel", "m/s", "world frame", (3,)),
    Signal("angular_velocity", "rad/s", "of the base, world frame", (3,)),
    Signal("base_lin_vel_b", "m/s", "base frame", (3,)),
    Signal("base_lin_vel_h", "m/s", "heading frame", (3,)),
    Signal("base_ang_vel_b", "rad/s", "base frame", (3,)),
    Signal("projected_gravity", "", "the downward unit vector in the base frame", (3,)),
    Signal("height", "m", "of the base over the smoothed ground"),
    Signal("ground_slope", "", "the smoothed ground's rise per metre, forward and leftward", (2,)),
    Signal("relative_height", "", "`height` as a fraction of the default stance's"),
    Signal("tilt", "rad", "of the trunk's z axis from the vertical"),
    Signal("lean", "rad", "the same, from the axis that the ground's pitch and the command `pitch` give"),
    Signal("wobble", "rad²/s²", "the squared horizontal angular velocity"),
    Signal("vertical_speed", "m/s", "of the base, upward"),
    Signal("fallen", "", "1 if the robot has fallen"),
    Signal("joint_pos", "rad", "arm, then legs", PER_JOINT),
    Signal("joint_vel", "rad/s", "", PER_JOINT),
    Signal("joint_acc", "rad/s²", "over one control step", PER_JOINT),
    Signal("joint_torque", "N·m", "in the last physics step", PER_JOINT),
    Signal("joint_pos_offset", "rad", "from the default angles", PER_JOINT),
    Signal("joint_limit_distance", "rad", "to the nearer position limit", PER_JOINT),
    Signal("arm_power", "W", "the sum of the magnitudes of torque times speed"),
    Signal("leg_power", "W", "the same for the legs"),
    Signal("leg_power_squared", "W²", "the sum of their squares"),
    Signal("overspeed", "rad/s", "beyond 90% of the speed limits, summed"),
    Signal("hip_splay", "rad²", "the squared offsets of the hips' roll, summed"),
    Signal("action", "", "as applied: the arm's rates, then the legs' offsets", PER_JOINT),
    Signal("last_action", "", "the same, one step earlier", PER_JOINT),
    Signal("arm_action_change", "", "the squared difference between those two, for the arm"),
    Signal("leg_action_change", "", "the same for the legs"),
    Signal("foot_pos", "m", "the centres, world frame: FR, FL, RR, RL", (FOOT_COUNT, 3)),
    Signal("foot_vel", "m/s", "world frame", (FOOT_COUNT, 3)),
    Signal("foot_height", "m", "of the sole over the ground", PER_FOOT),
    Signal("foot_contact_force", "N", "normal force; MuJoCo's magnitude includes friction", PER_FOOT),
    Signal("foot_contact", "", "1 above 1 N", PER_FOOT),
    Signal("foot_air_time", "s", "since lift-off; 0 on the ground", PER_FOOT),
    Signal(
        "foot_touchdown_air_time", "s", "the finished flight's duration in the step of a touchdown, else 0", PER_FOOT
    ),
    Signal("bad_contact_force", "N", "the summed force of the contacts in `bad_contact`"),
    Signal("swing_error", "m²", "the squared offsets of the feet's heights from the trot's, summed"),
    Signal(
        "clearance_error", "m²", "the swinging feet's squared shortfalls below an arc over the ground ahead, summed"
    ),
    Signal("off_beat", "", "the fraction of feet whose contact disagrees with the trot"),
    Signal("narrowness", "m²", "the feet's squared distances inside a wide track, while walking"),
    Signal("shortness", "m²", "the same along the heading, inside the default stance"),
    Signal("hand_pos", "m", "goal frame", (3,)),
    Signal("hand_quat", "", "goal frame", (4,)),
    Signal("ee_pos", "m", "the hand, world frame", (3,)),
    Signal("ee_quat", "", "world frame", (4,)),
    Signal("goal_pos", "m", "goal frame", (3,)),
    Signal("goal_quat", "", "goal frame", (4,)),
    Signal("reach_position_error", "m", "to `goal_pos`; in the world frame, that is the target brought within reach"),
    Signal("reach_orientation_error", "rad", "to `goal_quat`"),
    Signal("ee_l1_error", "", "the magnitudes of the offset (m) and the rotation vector (rad), summed over axes"),
    Signal("vx_command", "m/s", ""),
    Signal("vy_command", "m/s", ""),
    Signal("yaw_rate_command", "rad/s", ""),
    Signal("fidget", "m/s", "the base's speed plus half its yaw rate, while the commanded speeds are 0"),
    Signal("needless_steps", "", "the gait clock's amplitude, while the commanded speeds are 0"),
)
HAND_METRICS = ("ee_position_error", "ee_orientation_error")


def build_signals(layout: Layout) -> list[Signal]:
    return [signal._replace(shape=(layout.joint_count,)) if signal.shape == PER_JOINT else signal for signal in SIGNALS]


@compiled
def read_engine_state(
    signal_buffer: Records, states: Records, joint_ids: np.ndarray, is_first: bool, env_ids: np.ndarray
) -> None:
    """Copy the engine's state, in which `joint_ids` locates the arm's and the legs' joints."""
    rate = 0.0 if is_first else CONTROL_RATE
    for env_index in env_ids:
        out, state = signal_buffer[env_index], states[env_index]
        out.base_angular_acceleration = rate * g.norm(g.sub(g.vec(state.base_ang_vel), g.vec(out.angular_velocity)))
        g.copy_into(out.base_pos, state.base_pos)
        g.copy_into(out.base_quat, state.base_quat)
        g.copy_into(out.base_lin_vel, state.base_lin_vel)
        g.copy_into(out.angular_velocity, state.base_ang_vel)
        for joint, joint_id in enumerate(joint_ids):
            out.joint_acc[joint] = rate * (state.joint_vel[joint_id] - out.joint_vel[joint])
            out.joint_pos[joint] = state.joint_pos[joint_id]
            out.joint_vel[joint] = state.joint_vel[joint_id]
            out.joint_torque[joint] = state.joint_torque[joint_id]
        for foot in range(FOOT_COUNT):
            out.foot_contact_force[foot] = state.contact_force[foot]
            out.foot_contact[foot] = is_down = state.contact_force[foot] > CONTACT_FORCE_THRESHOLD
            air_time = 0.0 if is_first else out.foot_air_time[foot]
            out.foot_touchdown_air_time[foot] = air_time + DT if is_down and air_time else 0.0
            out.foot_air_time[foot] = 0.0 if is_down or is_first else air_time + DT
        out.bad_contact_force = state.contact_force[BAD_CONTACT_INDEX]
        out.bad_contact = out.bad_contact_force > 0


@compiled
def compute_robot_signals(out: Record, onboard: Record, params: Record, ground: Record, heights: np.ndarray) -> None:
    """Fill the signals that do not depend on the command, after `read_engine_state`."""
    quat, angular_velocity = g.quat(out.base_quat), g.vec(out.angular_velocity)
    g.copy_into(out.base_lin_vel_b, g.quat_rotate_inverse(quat, g.vec(out.base_lin_vel)))
    g.copy_into(out.base_ang_vel_b, g.quat_rotate_inverse(quat, angular_velocity))
    g.copy_into(out.projected_gravity, g.quat_rotate_inverse(quat, (0.0, 0.0, -1.0)))
    out.height = out.base_pos[2] - get_smoothed_height(ground, heights, out.base_pos[0], out.base_pos[1])
    out.relative_height = out.height / params.standing_height
    out.tilt = math.acos(g.clamp(-out.projected_gravity[2], -1.0, 1.0))
    out.wobble = angular_velocity[0] ** 2 + angular_velocity[1] ** 2
    out.vertical_speed = out.base_lin_vel[2]
    out.fallen = has_fallen(out, params)

    roll, pitch, yaw = g.to_rpy(quat)
    g.copy_into(out.base_lin_vel_h, g.quat_rotate_inverse(g.from_yaw(yaw), g.vec(out.base_lin_vel)))
    out.ground_slope[0] = out.ground_slope[1] = 0.0
    if ground.smoothing and not is_flat(ground):
        out.ground_slope[0] = _compute_slope(out, ground, heights, yaw)
        out.ground_slope[1] = _compute_slope(out, ground, heights, yaw + math.pi / 2)
    tilt, jacobian = g.from_rpy(roll, pitch, 0.0), allocate_jacobian()
    hand_pos_b, hand_quat_b = compute_tip_pose(params.arm, out.joint_pos, jacobian)
    g.copy_into(out.hand_pos, g.sub(g.rotate(tilt, hand_pos_b), get_goal_origin(params, tilt, out.height)))
    g.copy_into(out.hand_quat, g.multiply(tilt, hand_quat_b))
    g.copy_into(out.ee_pos, g.add(g.vec(out.base_pos), g.rotate(quat, hand_pos_b)))
    g.copy_into(out.ee_quat, g.multiply(quat, hand_quat_b))
    _compute_joint_signals(out, onboard, params)
    _compute_foot_signals(out, onboard.gait_clock, params, ground, heights, jacobian)


@compiled
def compute_command_signals(
    out: Record, command: Record, clock: Record, params: Record, scores_orientation: bool
) -> None:
    """Fill the tracking errors, after `compute_robot_signals`."""
    g.copy_into(out.goal_pos, command.goal_pos)
    g.copy_into(out.goal_quat, command.goal_quat)
    out.vx_command = command.vx
    out.vy_command = command.vy
    out.yaw_rate_command = command.yaw_rate
    offset = g.sub(g.vec(command.goal_pos), g.vec(out.hand_pos))
    rotation = (
        g.compute_rotation_error(g.quat(out.hand_quat), g.quat(command.goal_quat)) if scores_orientation else g.ZERO
    )
    out.ee_position_error = out.reach_position_error = g.norm(offset)
    out.ee_orientation_error = out.reach_orientation_error = g.norm(rotation)
    if params.has_world_goal:
        out.ee_position_error = g.norm(g.sub(g.vec(command.target_pos), g.vec(out.hand_pos)))
        target_rotation = g.compute_rotation_error(g.quat(out.hand_quat), g.quat(command.target_quat))
        out.ee_orientation_error = scores_orientation * g.norm(target_rotation)
        out.arrived = max(out.arrived, 1.0 * (out.ee_position_error < ARRIVAL_DISTANCE))
        out.arrived_position_error = out.arrived * out.ee_position_error
    out.ee_l1_error = 0.0
    for value in offset + rotation:
        out.ee_l1_error += abs(value)

    roll, pitch, _ = g.to_rpy(g.quat(out.base_quat))
    expected_pitch = command.pitch - math.atan(out.ground_slope[0])
    out.height_error = abs(out.height - command.height)
    out.pitch_error = abs(pitch - expected_pitch)
    out.lean = math.acos(math.cos(roll) * math.cos(out.pitch_error)) if expected_pitch else out.tilt

    velocity_h = g.vec(out.base_lin_vel_h)
    out.vx_error = abs(velocity_h[0] - command.vx)
    out.vy_error = abs(velocity_h[1] - command.vy)
    out.lateral_speed = abs(velocity_h[1])
    out.yaw_rate_error = abs(out.angular_velocity[2] - command.yaw_rate)
    should_stand = is_standing(command)
    out.fidget = should_stand * (g.norm(velocity_h) + 0.5 * abs(out.angular_velocity[2]))
    out.needless_steps = should_stand * clock.walking


@compiled
def compute_clearance_error(out: Record, clock: Record, params: Record, ground: Record, heights: np.ndarray) -> None:
    """Fill `clearance_error`, after `compute_command_signals`. Ahead is the direction of the commanded velocity."""
    dx = dy = 0.0
    if not is_flat(ground):
        direction = g.to_rpy(g.quat(out.base_quat))[2] + math.atan2(out.vy_command, out.vx_command)
        dx, dy, _ = g.from_spherical((LOOK_AHEAD_DISTANCE * params.height_scale, 0.0, direction))
    out.clearance_error = 0.0
    for leg in range(FOOT_COUNT):
        x, y = out.foot_pos[leg, 0], out.foot_pos[leg, 1]
        rise = get_ground_height(ground, heights, x + dx, y + dy) - get_ground_height(ground, heights, x, y)
        lift = compute_foot_lift(clock, leg, 0.0)
        shortfall = lift * (CLEARANCE_FACTOR * params.swing_height + max(rise, 0.0)) - out.foot_height[leg]
        if lift > 0 and shortfall > 0:
            out.clearance_error += shortfall * shortfall


@compiled
def _compute_slope(signals: Record, ground: Record, heights: np.ndarray, direction: float) -> float:
    x, y, _ = g.vec(signals.base_pos)
    dx, dy, _ = g.from_spherical((ground.smoothing / 4, 0.0, direction))
    rise = get_smoothed_height(ground, heights, x + dx, y + dy) - get_smoothed_height(ground, heights, x - dx, y - dy)
    return rise / (ground.smoothing / 2)


@compiled
def get_goal_frame(signals: Record, params: Record) -> tuple[g.Vec, float]:
    """Return the goal frame's origin and its heading, in the world."""
    quat = g.quat(signals.base_quat)
    return g.add(g.vec(signals.base_pos), get_goal_origin(params, quat, signals.height)), g.to_rpy(quat)[2]


@compiled
def _compute_joint_signals(out: Record, onboard: Record, params: Record) -> None:
    out.arm_power = out.leg_power = out.leg_power_squared = out.overspeed = out.hip_splay = 0.0
    out.arm_action_change = out.leg_action_change = 0.0
    for joint in range(len(params.default)):
        position = out.joint_pos[joint]
        out.joint_pos_offset[joint] = position - params.default[joint]
        out.joint_limit_distance[joint] = min(position - params.lower[joint], params.upper[joint] - position)
        out.overspeed += max(0.0, abs(out.joint_vel[joint]) - OVERSPEED_FRACTION * params.speed[joint])
        out.last_action[joint] = out.action[joint]
        out.action[joint] = onboard.action[joint]
        action_change = (out.action[joint] - out.last_action[joint]) ** 2
        power = abs(out.joint_torque[joint] * out.joint_vel[joint])
        if joint < params.arm.size:
            out.arm_power += power
            out.arm_action_change += action_change
        else:
            out.leg_power += power
            out.leg_power_squared += power * power
            out.leg_action_change += action_change
            out.hip_splay += params.is_hip_roll[joint - params.arm.size] * out.joint_pos_offset[joint] ** 2
    out.power = out.arm_power + out.leg_power


@compiled
def _compute_foot_signals(
    out: Record, clock: Record, params: Record, ground: Record, heights: np.ndarray, jacobian: np.ndarray
) -> None:
    quat = g.quat(out.base_quat)
    heading = g.from_yaw(g.to_rpy(quat)[2])
    contact_count, slip_speed = 0, 0.0
    out.swing_error = out.off_beat = out.narrowness = out.shortness = 0.0
    for leg in range(FOOT_COUNT):
        pos, velocity = compute_foot_motion(params, leg, out, quat, g.vec(out.base_ang_vel_b), jacobian)
        default_y = params.stance[leg, 1]
        outward_offset = g.quat_rotate_inverse(quat, pos)[1] * math.copysign(1.0, default_y) - abs(default_y)
        out.narrowness += clock.walking * max(0.0, TRACK_MARGIN * params.height_scale - outward_offset) ** 2
        default_x, forward_offset = params.stance[leg, 0], g.quat_rotate_inverse(heading, pos)[0]
        out.shortness += clock.walking * max(0.0, (default_x - forward_offset) * math.copysign(1.0, default_x)) ** 2
        pos, velocity = g.add(pos, g.vec(out.base_pos)), g.add(velocity, g.vec(out.base_lin_vel))
        g.copy_into(out.foot_pos[leg], pos)
        g.copy_into(out.foot_vel[leg], velocity)
        out.foot_height[leg] = pos[2] - params.foot_radius - get_ground_height(ground, heights, pos[0], pos[1])
        lift = compute_foot_lift(clock, leg, 0.0)
        out.swing_error += (out.foot_height[leg] - params.swing_height * lift) ** 2
        out.off_beat += (lift if out.foot_contact[leg] else 1.0 * (lift == 0)) / FOOT_COUNT
        if out.foot_contact[leg]:
            contact_count += 1
            slip_speed += math.hypot(velocity[0], velocity[1])
    out.foot_slip = slip_speed / max(contact_count, 1)
