"""The engine interface for PyBullet: one client per environment, stepped sequentially in this process."""

import itertools
import struct
import weakref

import numpy as np

from ...math import geometry as g
from ...math.compiled import Records, compiled
from ..pd_stability import MIN_PD_RATE
from ..scene import Scene
from ..state import Buffers
from .client import pb
from .ground import Ground
from .model import ROBOT, BulletModel

SETUP_POSES = ("base_pos", "base_quat", "joint_pos", "prop_pose")

Joints = tuple[float, ...]
"""The joint positions, velocities and torques, concatenated."""
BodyState = tuple[tuple, tuple, list[tuple[float, float]]]
"""The base's pose and velocity, and each joint's position and speed."""


class BulletPhysics:
    def __init__(self, scene: Scene, buffers: Buffers) -> None:
        self.scene, self.buffers = scene, buffers
        self.model = BulletModel(scene)
        self.clients: list[int] = []
        self.close = weakref.finalize(self, _disconnect, self.clients, self.model)
        self.clients += (self.model.connect_client() for _ in buffers.state)
        robot, num_envs = scene.robot, len(self.clients)
        self._kp, self._kd, self._effort = (robot.get_joint_values(name) for name in ("kp", "kd", "effort"))
        self._efforts = self._effort.tolist()
        if self._kp.any() != self._kp.all():
            raise ValueError("a robot's motors must be all PD controllers or all speed servos")
        if self._kp.any() and scene.physics_rate < MIN_PD_RATE:
            raise ValueError(f"PyBullet's PD motors are unstable below physics_rate={MIN_PD_RATE}; MuJoCo's are not")
        self._step_env = self._step_pd if self._kp.any() else self._step_servos
        self._gains: list[list[tuple[float, float, float]]] = [[] for _ in range(num_envs)]
        self._joint_states: list[tuple] = [()] * num_envs
        joints = zip(self.model.joint_ids, robot.joints, strict=True)
        self._locking_joints = [(index, joint.lower) for index, joint in joints if joint.is_self_locking]
        self._upper_limits: list[list[float]] = [[] for _ in range(num_envs)]
        self._grounds: dict[int, Ground] = {}
        self._inertial_frame = np.zeros((num_envs, 7))
        moving = [index for index, prop in enumerate(scene.props) if prop.spring or not prop.fixed]
        self._moving_props = np.array(moving, dtype=int)
        self._moving_parts = [self.model.parts[scene.props[index].name] for index in moving]
        self._contact_indices = {
            (*a, *b): contact
            for pair, contact in scene.pairs.items()
            for names in (pair, pair[::-1])
            for a, b in itertools.product(*map(self.model.list_body_links, names))
            if contact is not None
        }
        self._target, self._push = buffers.drive["target"], buffers.drive["push"]
        self._substeps, forces = scene.substeps, len(scene.contact_names) * (1 + scene.peak_forces)
        self._row_struct = struct.Struct(f"{3 * len(robot.joints) + forces + 13 + 7 * len(moving)}d")

    def reset(self, env_ids: np.ndarray) -> None:
        setups, state = self.buffers.setup, self.buffers.state
        for env_index in env_ids:
            client, setup = self.clients[env_index], setups[env_index]
            self._grounds[env_index] = self.model.build(client, setup)
            self._upper_limits[env_index] = []
            strength = setup["strength"]
            self._gains[env_index] = list(
                zip((self._kp * strength).tolist(), (self._kd * strength).tolist(), self._efforts, strict=True)
            )
            self._joint_states[env_index] = pb.getJointStates(ROBOT, self.model.joint_ids, client)
            com, axes = pb.getDynamicsInfo(ROBOT, -1, client)[3:5]
            self._inertial_frame[env_index] = com + axes
        state[env_ids] = 0
        for name in SETUP_POSES:
            state[name][env_ids] = setups[name][env_ids]

    def step(self) -> None:
        rows, pack = bytearray(), self._row_struct.pack  # several times quicker than NumPy's reading of lists
        upper_limits = self.buffers.drive["upper_limit"].tolist() if self._locking_joints else None
        for env_index, (client, target, push) in enumerate(
            zip(self.clients, self._target.tolist(), self._push.tolist(), strict=True)
        ):
            if upper_limits and upper_limits[env_index] != self._upper_limits[env_index]:
                self._set_upper_limits(env_index, upper_limits[env_index])
            if any(push):
                velocity = np.add(pb.getBaseVelocity(ROBOT, client)[0], push)
                pb.resetBaseVelocity(ROBOT, velocity.tolist(), physicsClientId=client)
            force_samples: list[list[float]] = []
            joints = self._step_env(env_index, client, target, force_samples)
            forces = (
                force_samples[-1] + [max(samples) for samples in zip(*force_samples)]  # noqa: B905
                if force_samples
                else self._read_contact_forces(client)
            )
            pos, quat = pb.getBasePositionAndOrientation(ROBOT, client)
            velocity, angular_velocity = pb.getBaseVelocity(ROBOT, client)
            self._grounds[env_index].follow(pos)
            rows += pack(*joints, *forces, *pos, *quat, *velocity, *angular_velocity, *self._read_prop_poses(client))
        matrix = np.frombuffer(rows).reshape(len(self.clients), -1)
        _write_state(self.buffers.state, matrix, self._inertial_frame, self._moving_props)

    def get_state(self) -> list[list[BodyState]]:
        """Return the state of each body in each environment. Contact caches are not part of it."""
        body_ids = range(1 + len(self.scene.props))
        return [[_get_body_state(client, body_id) for body_id in body_ids] for client in self.clients]

    def set_state(self, state: list[list[BodyState]]) -> None:
        for env_index, (client, bodies) in enumerate(zip(self.clients, state, strict=True)):
            for body_id, (pose, velocity, joints) in enumerate(bodies):
                pb.resetBasePositionAndOrientation(body_id, *pose, client)
                pb.resetBaseVelocity(body_id, *velocity, client)
                for index, (position, speed) in enumerate(joints):
                    pb.resetJointState(body_id, index, position, speed, client)
            self._joint_states[env_index] = pb.getJointStates(ROBOT, self.model.joint_ids, client)
            self._grounds[env_index].follow(bodies[ROBOT][0][0])

    def _set_upper_limits(self, env_index: int, limits: list[float]) -> None:
        self._upper_limits[env_index], client = limits, self.clients[env_index]
        for (index, lower), upper in zip(self._locking_joints, limits, strict=True):
            pb.changeDynamics(ROBOT, index, jointLowerLimit=lower, jointUpperLimit=upper, physicsClientId=client)

    def _step_pd(self, env_index: int, client: int, target: list[float], force_samples: list[list[float]]) -> Joints:
        """Step with explicit PD torques. PyBullet's position motors are not PD controllers, and are slower."""
        joints, gains, states = self.model.joint_ids, self._gains[env_index], self._joint_states[env_index]
        for _ in range(self._substeps):
            torques = [
                limit
                if (torque := kp * (goal - state[0]) - kd * state[1]) > limit
                else -limit
                if torque < -limit
                else torque
                for state, goal, (kp, kd, limit) in zip(states, target, gains)  # noqa: B905
            ]
            pb.setJointMotorControlArray(ROBOT, joints, pb.TORQUE_CONTROL, forces=torques, physicsClientId=client)
            pb.stepSimulation(client)
            if self.scene.peak_forces:
                force_samples.append(self._read_contact_forces(client))
            states = pb.getJointStates(ROBOT, joints, client)
        self._joint_states[env_index] = states
        positions, speeds, _, _ = zip(*states)  # noqa: B905
        return (*positions, *speeds, *torques)

    def _step_servos(
        self, env_index: int, client: int, target: list[float], force_samples: list[list[float]]
    ) -> Joints:
        joints = self.model.joint_ids
        pb.setJointMotorControlArray(
            ROBOT, joints, pb.VELOCITY_CONTROL, targetVelocities=target, forces=self._efforts, physicsClientId=client
        )
        for _ in range(self._substeps):
            pb.stepSimulation(client)
            if self.scene.peak_forces:
                force_samples.append(self._read_contact_forces(client))
        positions, speeds, _, torques = zip(*pb.getJointStates(ROBOT, joints, client), strict=True)
        return positions + speeds + torques

    def _read_prop_poses(self, client: int) -> tuple[float, ...]:
        poses: tuple[float, ...] = ()
        for body, link in self._moving_parts:
            pose = (
                pb.getBasePositionAndOrientation(body, client)
                if link < 0
                else pb.getLinkState(body, link, 0, 1, client)
            )
            poses += pose[0] + pose[1]
        return poses

    def _read_contact_forces(self, client: int) -> list[float]:
        forces = [0.0] * len(self.scene.contact_names)
        for point in pb.getContactPoints(physicsClientId=client):
            if (
                point[9]
                and (contact := self._contact_indices.get((point[1], point[3], point[2], point[4]))) is not None
            ):
                forces[contact] += point[9]
        return forces


def _get_body_state(client: int, body_id: int) -> BodyState:
    joints = [pb.getJointState(body_id, index, client)[:2] for index in range(pb.getNumJoints(body_id, client))]
    return pb.getBasePositionAndOrientation(body_id, client), pb.getBaseVelocity(body_id, client), joints


def _disconnect(clients: list[int], model: BulletModel) -> None:
    model.close()
    while clients:
        pb.disconnect(clients.pop())


@compiled
def _unpack_field(field: np.ndarray, row: np.ndarray, start: int) -> int:
    """Fill `field` from `row[start:]`, and return the next index."""
    end = start + len(field)
    g.copy_into(field, row[start:end])
    return end


@compiled
def _read_pose(row: np.ndarray) -> tuple[g.Vec, g.Quat]:
    return g.vec(row), (row[6], row[3], row[4], row[5])


@compiled
def _write_state(states: Records, rows: np.ndarray, inertial_frames: np.ndarray, moving_props: np.ndarray) -> None:
    """Unpack the `rows` from `step`, and convert the base's inertial frame to its link frame."""
    for env_index in range(len(states)):
        state, row = states[env_index], rows[env_index]
        start = _unpack_field(state.joint_vel, row, _unpack_field(state.joint_pos, row, 0))
        start = _unpack_field(state.contact_force, row, _unpack_field(state.joint_torque, row, start))
        row = row[_unpack_field(state.peak_contact_force, row, start) :]
        (com, axes), (com_w, axes_w) = _read_pose(inertial_frames[env_index]), _read_pose(row)
        quat = g.multiply(axes_w, g.inverse(axes))
        com_offset, angular_velocity = g.rotate(quat, com), g.vec(row[10:])
        g.copy_into(state.base_pos, g.sub(com_w, com_offset))
        g.copy_into(state.base_quat, quat)
        g.copy_into(state.base_lin_vel, g.sub(g.vec(row[7:]), g.cross(angular_velocity, com_offset)))
        g.copy_into(state.base_ang_vel, angular_velocity)
        for index, prop in enumerate(moving_props):
            pos, quat = _read_pose(row[13 + 7 * index :])
            g.copy_into(state.prop_pose[prop], pos + quat)
