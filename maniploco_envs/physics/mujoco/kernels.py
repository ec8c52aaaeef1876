"""Copies between the engine's buffers and MuJoCo's arrays, each of which has one row per environment."""

import numpy as np

from ...math import geometry as g
from ...math.compiled import Records, compiled

BASE_POSE_WIDTH = 7
BASE_DOF_COUNT = 6
FREE_JOINT, SLIDE_JOINT, MOCAP = range(3)
"""The columns of `props`: each prop's qpos addresses and its mocap index, or -1 where it has none."""


@compiled
def write_variant(
    field: np.ndarray, columns: np.ndarray, values: np.ndarray, setups: Records, prop: int, env_ids: np.ndarray
) -> None:
    """Write the prop's variant's row of `values` to `columns` of a flattened model field."""
    for env_index in env_ids:
        for index, column in enumerate(columns):
            field[env_index, column] = values[setups[env_index].prop_variant[prop], index]


@compiled
def write_inertias(
    mass: np.ndarray,
    com: np.ndarray,
    moments: np.ndarray,
    axes: np.ndarray,
    setups: Records,
    body_ids: np.ndarray,
    env_ids: np.ndarray,
) -> None:
    for env_index in env_ids:
        setup = setups[env_index]
        for link, body in enumerate(body_ids):
            mass[env_index, body] = setup.link_mass[link]
            g.copy_into(com[env_index, body], setup.link_com[link])
            g.copy_into(moments[env_index, body], setup.link_moments[link])
            g.copy_into(axes[env_index, body], setup.link_axes[link])


@compiled
def write_gains(field: np.ndarray, nominal: np.ndarray, setups: Records, env_ids: np.ndarray) -> None:
    """Scale the first three parameters of each actuator, which are all that an affine one has, by its strength."""
    for env_index in env_ids:
        for joint in range(len(nominal)):
            g.copy_into(field[env_index, joint], g.scale(g.vec(nominal[joint]), setups[env_index].strength[joint]))


@compiled
def write_friction(
    field: np.ndarray, nominal: np.ndarray, ground_pairs: np.ndarray, setups: Records, env_ids: np.ndarray
) -> None:
    for env_index in env_ids:
        for pair in ground_pairs:
            for axis in range(nominal.shape[1]):
                field[env_index, pair, axis] = nominal[pair, axis] * setups[env_index].ground_friction


@compiled
def write_poses(
    qpos: np.ndarray,
    mocap_pos: np.ndarray,
    mocap_quat: np.ndarray,
    states: Records,
    setups: Records,
    props: np.ndarray,
    env_ids: np.ndarray,
) -> None:
    """Place the robot and the props, and clear the forces in `states`."""
    for env_index in env_ids:
        setup, state, pos = setups[env_index], states[env_index], qpos[env_index]
        g.copy_into(pos, g.vec(setup.base_pos) + g.quat(setup.base_quat))
        for joint in range(len(setup.joint_pos)):
            pos[BASE_POSE_WIDTH + joint] = setup.joint_pos[joint]
        for prop in range(len(props)):
            pose = setup.prop_pose[prop]
            g.copy_into(state.prop_pose[prop], pose)
            if props[prop, MOCAP] >= 0:
                g.copy_into(mocap_pos[env_index, props[prop, MOCAP]], g.vec(pose))
                g.copy_into(mocap_quat[env_index, props[prop, MOCAP]], g.quat(pose[3:]))
            else:
                g.copy_into(pos[props[prop, FREE_JOINT] :], pose)
        g.fill(state.joint_torque, 0.0)
        g.fill(state.contact_force, 0.0)
        g.fill(state.peak_contact_force, 0.0)


@compiled
def write_controls(
    ctrl: np.ndarray, qvel: np.ndarray, drives: Records, servo_offsets: np.ndarray, env_ids: np.ndarray
) -> None:
    for env_index in env_ids:
        drive = drives[env_index]
        for joint in range(len(drive.target)):
            ctrl[env_index, joint] = drive.target[joint] + servo_offsets[env_index, joint]
        for axis in range(3):
            qvel[env_index, axis] += drive.push[axis]


@compiled
def write_upper_limits(ranges: np.ndarray, drives: Records, joint_ids: np.ndarray, env_ids: np.ndarray) -> None:
    for env_index in env_ids:
        for index, joint in enumerate(joint_ids):
            ranges[env_index, joint, 1] = drives[env_index].upper_limit[index]


@compiled
def update_servo_offsets(
    offsets: np.ndarray, bias_forces: np.ndarray, compliance: np.ndarray, env_ids: np.ndarray
) -> None:
    """Compensate the bias forces. A real servo holds its load, but one with only a finite gain would drift."""
    for env_index in env_ids:
        for joint in range(len(compliance)):
            offsets[env_index, joint] = bias_forces[env_index, BASE_DOF_COUNT + joint] * compliance[joint]


@compiled
def read_motion(
    states: Records, setups: Records, qpos: np.ndarray, qvel: np.ndarray, props: np.ndarray, env_ids: np.ndarray
) -> None:
    for env_index in env_ids:
        state, pos, vel = states[env_index], qpos[env_index], qvel[env_index]
        g.copy_into(state.base_pos, g.vec(pos))
        g.copy_into(state.base_quat, (pos[3], pos[4], pos[5], pos[6]))
        g.copy_into(state.base_lin_vel, g.vec(vel))
        g.copy_into(state.base_ang_vel, (vel[3], vel[4], vel[5]))
        g.copy_into(state.base_ang_vel, g.rotate(g.quat(state.base_quat), g.vec(state.base_ang_vel)))
        for joint in range(len(state.joint_pos)):
            state.joint_pos[joint], state.joint_vel[joint] = pos[BASE_POSE_WIDTH + joint], vel[BASE_DOF_COUNT + joint]
        for prop in range(len(props)):
            if props[prop, FREE_JOINT] >= 0:
                for index in range(BASE_POSE_WIDTH):
                    state.prop_pose[prop, index] = pos[props[prop, FREE_JOINT] + index]
            elif props[prop, SLIDE_JOINT] >= 0:
                mount, travel = setups[env_index].prop_pose[prop], np.float64(pos[props[prop, SLIDE_JOINT]])
                g.copy_into(state.prop_pose[prop], g.add(g.vec(mount), g.rotate(g.quat(mount[3:]), (travel, 0.0, 0.0))))


@compiled
def read_forces(
    states: Records,
    setups: Records,
    motor_forces: np.ndarray,
    damping: np.ndarray,
    effort: np.ndarray,
    sensor_data: np.ndarray,
    sensor_contacts: np.ndarray,
    env_ids: np.ndarray,
) -> None:
    """Write the contact forces, and the joint torques with the numerical damping that `motor_forces` omits.

    `sensor_data` is (num_envs, physics steps, 3 * sensors).
    """
    for env_index in env_ids:
        state = states[env_index]
        for joint, limit in enumerate(effort):
            damping_torque = setups[env_index].strength[joint] * damping[joint] * state.joint_vel[joint]
            state.joint_torque[joint] = g.clamp(motor_forces[env_index, joint] - damping_torque, -limit, limit)
        g.fill(state.peak_contact_force, 0.0)
        for substep in range(sensor_data.shape[1]):
            data = sensor_data[env_index, substep]
            g.fill(state.contact_force, 0.0)
            for sensor, contact in enumerate(sensor_contacts):
                state.contact_force[contact] += g.norm((data[3 * sensor], data[3 * sensor + 1], data[3 * sensor + 2]))
            for contact in range(len(state.peak_contact_force)):
                state.peak_contact_force[contact] = max(state.peak_contact_force[contact], state.contact_force[contact])
