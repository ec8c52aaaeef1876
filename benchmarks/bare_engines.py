"""Steps the legged robot directly in each engine, with its PD motors and no observation, reward or reset.

The model, its collisions and the random targets are those that the environment is timed with.
"""

import itertools
import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection

import gymnasium as gym
import numpy as np

from maniploco_envs import TASKS
from maniploco_envs.core.batched_env import BatchedEnv
from maniploco_envs.physics.engines import count_usable_cores
from maniploco_envs.physics.pybullet.client import pb

STEP_COUNT = 50


def _create_envs(num_envs: int, action_scale: float = 0.5, **kwargs: object) -> tuple[BatchedEnv, np.ndarray]:
    """Return reset environments, and the (steps, envs, joints) joint targets that random actions produced."""
    env = gym.make_vec(TASKS["wholebody"].flat_id, num_envs, **kwargs)  # type: ignore[arg-type]
    env.reset(seed=0)
    targets = []
    for action in action_scale * np.random.default_rng(0).uniform(-1, 1, (STEP_COUNT, *env.action_space.shape)):  # type: ignore[misc]
        env.step(action)
        targets.append(env.batch.buffers.drive["target"].copy())  # type: ignore[attr-defined]
    env.reset(seed=0)
    return env.batch, np.array(targets)  # type: ignore[attr-defined]


@contextmanager
def open_bare_mujoco(num_envs: int) -> Iterator[tuple[Callable[[], None], float]]:
    """Yield a function that steps MuJoCo, and the number of environment steps per call."""
    envs, targets = _create_envs(num_envs, engine="mujoco")
    batch = envs.physics.batch  # type: ignore[attr-defined]
    start, steps = batch.state.copy(), itertools.cycle(range(STEP_COUNT))

    def step() -> None:
        if (index := next(steps)) == 0:
            batch.state[:] = start
        batch.ctrl[:] = targets[index]
        batch.step(nstep=4)

    with closing(envs):
        yield step, num_envs


def _serve_bullet(num_envs: int, action_scale: float, pipe: Connection) -> None:
    envs, targets = _create_envs(num_envs, action_scale, num_workers=1)
    robot, clients, joints = envs.task.scene.robot, envs.physics.clients, envs.physics.model.joint_ids  # type: ignore[attr-defined]
    gains = [(joint.kp, joint.kd, joint.effort) for joint in robot.joints]
    starts, rows = [pb.saveState(client) for client in clients], targets.tolist()
    while pipe.recv():
        for client, start in zip(clients, starts, strict=True):
            pb.restoreState(start, physicsClientId=client)
        for row in rows:
            for client, goals in zip(clients, row, strict=True):
                for _ in range(4):
                    torques = [
                        limit if (torque := kp * (goal - state[0]) - kd * state[1]) > limit else max(torque, -limit)
                        for state, goal, (kp, kd, limit) in zip(
                            pb.getJointStates(0, joints, client), goals, gains, strict=True
                        )
                    ]
                    pb.setJointMotorControlArray(0, joints, pb.TORQUE_CONTROL, forces=torques, physicsClientId=client)
                    pb.stepSimulation(client)
        pipe.send(True)


@contextmanager
def open_bare_bullet(num_envs: int, action_scale: float = 0.5) -> Iterator[tuple[Callable[[], None], float]]:
    """Yield a function that steps PyBullet, and the number of environment steps per call.

    It uses one process per core, with no synchronization between steps.
    """
    context, envs_per_process = multiprocessing.get_context("spawn"), num_envs // count_usable_cores()
    pipes = [context.Pipe() for _ in range(count_usable_cores())]
    for _, child_pipe in pipes:
        context.Process(target=_serve_bullet, args=(envs_per_process, action_scale, child_pipe), daemon=True).start()

    def run() -> None:
        for parent_pipe, _ in pipes:
            parent_pipe.send(True)
        for parent_pipe, _ in pipes:
            parent_pipe.recv()

    try:
        yield run, STEP_COUNT * envs_per_process * len(pipes)
    finally:
        for parent_pipe, _ in pipes:
            parent_pipe.send(False)
