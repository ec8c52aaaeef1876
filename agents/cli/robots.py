"""The command that checks a robot's description."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional

from maniploco_envs.validation import CPU_ENGINES

from ..runs.files import check_overwrite, replace_atomically
from .arguments import describe_value
from .command import Command

PICTURE_SIZE = (960, 720)


@dataclass(kw_only=True)
class CheckRobot(Command):
    """Print what was understood of a robot, stand it on both engines, and write a picture."""

    robot: Positional[str]
    """A built-in robot's name, or one that a module of --imports registers."""
    out: Annotated[Path | None, describe_value("FILE")] = None
    """The picture to write (default: ROBOT.png)."""
    force: bool = False
    """Replace the picture if it exists."""

    def run(self) -> int:
        import imageio.v3 as imageio

        from maniploco_envs import inspection

        task = inspection.build_task(self.robot)
        path = self.out or Path(f"{Path(self.robot).name}.png")
        if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
            raise ValueError(f"--out must be a .png or a .jpg file, not {path}")
        check_overwrite(path, self.force)
        for label, text in inspection.describe_robot(task).items():
            print(f"{label:14}{text}")
        print(f"\n{inspection.format_joint_table(task.scene.robot)}\n")
        results = {engine: inspection.simulate_standing(task, engine) for engine in CPU_ENGINES}
        for engine, result in results.items():
            verdict = f"FAILED: {result.problem}" if result.problem else "stands"
            print(
                f"{engine:14}{verdict}; height {result.height:.3f} m, "
                f"tilt {result.tilt:.3f} rad, torques up to {result.torque_fraction:.0%} of their limits"
            )
        shown = next((result for result in results.values() if result.problem), results[CPU_ENGINES[0]])
        with replace_atomically(path) as temporary_path:
            imageio.imwrite(temporary_path, inspection.render_picture(task, shown.buffers, *PICTURE_SIZE))
        print(f"{'picture':14}{path}")
        return int(shown.problem is not None)
