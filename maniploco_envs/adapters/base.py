"""What single and vector environments offer beyond Gymnasium's interface."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.batched_env import BatchedEnv
from ..core.spaces import check_array
from ..robots.model import Robot
from ..terrains.terrain import LEVEL_COUNT
from ..validation import UsageError

MAX_PUSH_SPEED = 100.0  # m/s


class BatchAdapter:
    metadata: dict[str, Any]
    render_mode: str | None

    def __init__(self, batch: BatchedEnv) -> None:
        self._batch = batch
        self.display = batch.display
        self.render_mode = batch.options.render_mode
        self.metadata = self.metadata | batch.metadata

    @property
    def batch(self) -> BatchedEnv:
        return self._batch

    @property
    def robot(self) -> Robot:
        """The simulated robot, before each episode's randomization: `joint_names`, `total_mass`, limits and gains."""
        return self._batch.task.scene.robot

    def get_curriculum_levels(self) -> np.ndarray | None:
        """Return each environment's level on each entry of the keyword `terrain`, or None without a curriculum."""
        levels = self._batch.task.curriculum_levels
        return None if levels is None else np.array(self.batch.task.curriculum_levels)

    def set_curriculum_levels(self, levels: ArrayLike) -> None:
        """Use `levels`, a result of `get_curriculum_levels`, from each environment's next reset on."""
        current = self.batch.task.curriculum_levels
        if current is None:
            raise UsageError("this environment has no curriculum; create it with curriculum=True")
        levels = check_array(levels, current.shape, "the curriculum's levels")
        if not np.isin(levels, range(LEVEL_COUNT)).all():
            raise UsageError(f"the curriculum's levels must be whole numbers from 0 to {LEVEL_COUNT - 1}")
        current[:] = levels

    def set_command(self, name: str, values: Any) -> None:
        """Hold the command term `name` at `values`, (width,) or (num_envs, width), from the next step to a reset."""
        self.batch.commands.set_command(name, values)

    def apply_push(self, velocity: ArrayLike) -> None:
        """Add `velocity`, (x, y, z) in m/s in the world frame, to the base of every robot at the next step."""
        velocity = check_array(velocity, (3,), "the push's velocity")
        if not (np.abs(velocity) <= MAX_PUSH_SPEED).all():
            raise UsageError(f"the push's velocity must be within ±{MAX_PUSH_SPEED:g} m/s on each axis, not {velocity}")
        pending = self.batch.pending_pushes
        self.batch.pending_pushes = velocity + (0.0 if pending is None else pending)

    def update_options(self, **changes: Any) -> None:
        """Merge new ranges or `reward_weights` into the keywords, for a curriculum.

        Weights apply from the next step, and a range from its next draw. If any value is invalid, nothing changes.
        """
        self.batch.update_options(**changes)
        self.metadata.update(self.batch.metadata)
