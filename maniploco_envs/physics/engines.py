"""Creates a physics engine by name, and imports it lazily."""

import importlib.util
import os

from .pd_stability import MIN_PD_RATE, stabilize_scene
from .scene import Scene
from .state import Buffers, Physics

MAX_BULLET_CLIENTS = 1000  # PyBullet has 1,024 client slots per process
MIN_ENVS_PER_WORKER = 2  # with fewer, waking a worker costs what it saves


def count_usable_cores() -> int:
    """Return the number of cores that this process may use, given its affinity and any container quota."""
    import joblib  # slow to import

    return joblib.cpu_count()


def choose_worker_count(num_envs: int, requested: int | None) -> int:
    """Return `requested`, capped at `num_envs`, or a default from the core count if it is None."""
    max_useful = num_envs // MIN_ENVS_PER_WORKER
    return min(requested, num_envs) if requested else min(count_usable_cores(), max_useful) if max_useful > 1 else 1


def create_engine(
    engine: str, scene: Scene, num_envs: int, num_workers: int, device: str = "cpu", max_contacts: int | None = None
) -> Physics:
    """Return the engine. Only "warp" reads `device` and `max_contacts`."""
    if engine == "warp":
        if importlib.util.find_spec("mujoco_warp") is None:
            raise ModuleNotFoundError("engine='warp' needs MuJoCo Warp: pip install 'maniploco[gpu]'")
        from .warp.engine import WarpPhysics

        return WarpPhysics(scene, num_envs, device, max_contacts)
    if engine == "mujoco":
        from .mujoco.engine import MujocoPhysics

        return MujocoPhysics(scene, num_envs, num_workers)
    if scene.physics_rate >= MIN_PD_RATE:  # the engine refuses a lower one
        scene = stabilize_scene(scene)
    if os.name != "posix":  # Windows cannot pass an anonymous file to a worker
        num_workers = 1
    if num_envs > MAX_BULLET_CLIENTS * num_workers:
        raise ValueError(f"PyBullet holds at most {MAX_BULLET_CLIENTS} environments per worker; raise num_workers")
    from .pybullet.engine import BulletPhysics
    from .pybullet.workers import BulletPool

    return (
        BulletPool(scene, num_envs, num_workers)
        if num_workers > 1
        else BulletPhysics(scene, Buffers.allocate(scene, num_envs))
    )
