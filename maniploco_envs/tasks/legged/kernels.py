"""The compiled reset and step loops, which process one environment at a time."""

from functools import cache
from typing import Any

import numpy as np

from ...math import geometry as g
from ...math import random
from ...math.compiled import Feature, Record, Records, compiled, compiled_for_threads
from ...robots.legged_params import CONTROL_RATE, Layout
from ...terrains.ground import GROUND, get_smoothed_height, is_flat
from . import events, terrain_events, world_goal
from .actions import apply_action
from .commands import (
    COMMAND,
    GROUND_CLEARANCE,
    PATH,
    advance_path,
    sample_path,
    sample_posture_command,
    sample_velocity_command,
)
from .observations import write_base_motion, write_observation
from .onboard import build_onboard_dtype, reset_onboard_state, update_onboard_state
from .options import FREE
from .sensors import build_sensor_dtype, read_sensors
from .signals import compute_clearance_error, compute_command_signals, compute_robot_signals, get_goal_frame
from .terrain_observations import write_privileged_terrain

VELOCITY_COMMAND_PERIOD_STEPS = 3 * CONTROL_RATE


@cache  # see `intern_dtype`
def build_env_state_dtype(layout: Layout) -> np.dtype:
    return np.dtype(
        [
            ("start", events.build_start_dtype(layout)),
            ("disturbances", events.build_disturbance_dtype(layout)),
            ("ground", GROUND),
            ("ground_rng_state", "u8", 1),  # separate, so that the terrain does not change a seed's dynamics
            ("curriculum", terrain_events.CURRICULUM),
            ("command", COMMAND),
            ("target", world_goal.WORLD_TARGET),
            ("path", PATH),
            ("sensors", build_sensor_dtype(layout)),
            ("onboard", build_onboard_dtype(layout)),
            ("steps", "i8"),
            ("has_external_command", "?"),  # if so, the episode samples no further commands
        ],
        align=True,
    )


@compiled
def sample_resets(
    env_states: Records,
    observations: Records,
    rng_states: np.ndarray,
    robot_params: Records,
    all_ranges: Records,
    variants: Records,
    heights: np.ndarray,
    env_ids: np.ndarray,
) -> None:
    params, ranges = robot_params[0], all_ranges[0]
    for index in env_ids:
        env = env_states[index]
        events.sample_disturbances(env.disturbances, observations[index], ranges, rng_states[index])
        events.sample_dynamics(env.start, observations[index], ranges, params, rng_states[index])
        if ranges.has_curriculum:
            terrain_events.update_level(env.curriculum)
        env.ground_rng_state[0] = random.mix_bits(rng_states[index, 0])
        terrain_events.sample_ground(
            env.ground, env.curriculum, variants, ranges.has_curriculum, params, env.ground_rng_state
        )
        start_radius = variants[env.curriculum.variant].start_radius
        terrain_events.sample_base_pose(env.start, params, env.ground, heights, start_radius, rng_states[index])


@compiled
def write_setups(setups: Records, env_states: Records, joint_ids: np.ndarray, env_ids: np.ndarray) -> None:
    for index in env_ids:
        setup, start = setups[index], env_states[index].start
        g.copy_into(setup.base_pos, start.base_pos)
        g.copy_into(setup.base_quat, start.base_quat)
        terrain_events.copy_ground(setup.ground, env_states[index].ground)
        setup.ground_friction = start.ground_friction
        for joint, joint_id in enumerate(joint_ids):
            setup.joint_pos[joint_id] = start.joint_pos[joint]
            setup.strength[joint_id] = start.strength[joint]


@compiled
def apply_actions(
    env_states: Records,
    drives: Records,
    actions: np.ndarray,
    robot_params: Records,
    joint_ids: np.ndarray,
    env_ids: np.ndarray,
) -> None:
    for index in env_ids:
        env = env_states[index]
        apply_action(env.onboard, actions[index], robot_params[0])
        events.write_delayed_targets(drives[index], env.disturbances, env.onboard.target, joint_ids, env.steps)
        events.write_push(drives[index], env.disturbances, env.steps)


@compiled_for_threads
def update_states(
    env_states: Records,
    observations: Records,
    signal_buffer: Records,
    rng_states: np.ndarray,
    robot_params: Records,
    all_ranges: Records,
    variants: Records,
    heights: np.ndarray,
    with_controller: Feature,
    with_world_goal: Feature,
    is_first: bool,
    env_ids: np.ndarray,
) -> None:
    """Fill the signals and the observation after a step, or with `is_first` after a reset."""
    params, ranges = robot_params[0], all_ranges[0]
    for index in env_ids:
        env, signals, rng_state = env_states[index], signal_buffer[index], rng_states[index]
        env.steps += 1
        if is_first:
            _begin_episode(env, signals)
        compute_robot_signals(signals, env.onboard, params, env.ground, heights)
        if is_first:
            g.copy_into(env.command.goal_pos, signals.hand_pos)
            g.copy_into(env.command.goal_quat, signals.hand_quat)
        if not env.has_external_command:
            if with_world_goal is not None:
                _update_target(env, signals, params, ranges, heights, rng_state)
            elif params.arm.size:
                _update_path(env, signals, params, ranges, heights, rng_state)
        if is_first:
            _sample_base_command(env.command, params, ranges, rng_state)
        compute_command_signals(signals, env.command, env.onboard.gait_clock, params, ranges.orientation != FREE)
        compute_clearance_error(signals, env.onboard.gait_clock, params, env.ground, heights)
        if ranges.has_curriculum and not is_first:
            terrain_events.record_progress(env.curriculum, signals)
        if env.steps % VELOCITY_COMMAND_PERIOD_STEPS == 0 and not (is_first or env.has_external_command):
            _sample_base_command(env.command, params, ranges, rng_state)

        noise = env.disturbances
        read_sensors(env.sensors, signals, noise.contact_faults, noise.noise_scale, noise.rng_state)
        if is_first:
            reset_onboard_state(env.onboard, env.sensors, env.command, params, with_controller)
            for slot in range(events.DELAY_BUFFER_LENGTH):
                g.copy_into(env.disturbances.past_targets[slot], env.onboard.target)
        update_onboard_state(env.onboard, env.sensors, env.command, params, with_controller)
        write_observation(observations[index], env.onboard, env.sensors, env.command, params)
        write_base_motion(observations[index], signals)
        if params.observes_ground:
            write_privileged_terrain(observations[index], signals, env.ground, heights)


@compiled
def _begin_episode(env: Record, signals: Record) -> None:
    env.steps = 0
    env.has_external_command = False
    env.command.vx = env.command.vy = env.command.yaw_rate = env.onboard.gait_clock.walking = 0.0
    g.fill(env.onboard.action, 0.0)
    g.fill(signals.action, 0.0)
    signals.terrain_index = env.curriculum.variant
    signals.terrain_level = env.curriculum.levels[env.curriculum.variant]


@compiled
def _update_path(
    env: Record, signals: Record, params: Record, ranges: Record, heights: np.ndarray, rng_state: Any
) -> None:
    if env.steps == 0:
        start = g.to_spherical(g.vec(signals.hand_pos))
        sample_path(env.path, start, g.quat(signals.hand_quat), params, ranges, rng_state)
        return
    advance_path(env.path, env.command, params, ranges, rng_state)
    if env.ground.smoothing and not is_flat(env.ground):
        _lift_goal(env.command, signals, params, env.ground, heights)


@compiled
def _sample_base_command(command: Record, params: Record, ranges: Record, rng_state: Any) -> None:
    if not params.has_world_goal:
        sample_velocity_command(command, ranges, rng_state)
    sample_posture_command(command, params, ranges, rng_state)


@compiled
def _update_target(
    env: Record, signals: Record, params: Record, ranges: Record, heights: np.ndarray, rng_state: Any
) -> None:
    """Express the world-frame target in the goal frame. A period's last step is still scored on that period's."""
    if env.steps == 0 or (env.steps > 1 and env.steps % ranges.period_steps == 1):
        world_goal.sample_target(env.target, signals, env.ground, heights, params, ranges, rng_state)
        signals.arrived = 0.0
    origin, yaw = get_goal_frame(signals, params)
    world_goal.locate_target(env.command, g.vec(env.target.pos), g.quat(env.target.quat), origin, yaw)
    if env.steps:
        world_goal.follow_target(env.command, params)


@compiled
def _lift_goal(command: Record, signals: Record, params: Record, ground: Record, heights: np.ndarray) -> None:
    """Keep the goal as far above the smoothed ground under it as on flat ground."""
    origin, yaw = get_goal_frame(signals, params)
    x, y, _ = g.add(origin, g.rotate(g.from_yaw(yaw), g.vec(command.goal_pos)))
    lowest = get_smoothed_height(ground, heights, x, y) + GROUND_CLEARANCE - origin[2]
    command.goal_pos[2] = max(command.goal_pos[2], lowest)
