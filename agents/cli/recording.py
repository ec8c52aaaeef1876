"""The `record` command."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import arg

from maniploco_envs.validation import UsageError

from .arguments import describe_value
from .scoring import EpisodeCommand


@dataclass(kw_only=True)
class Record(EpisodeCommand):
    """Write a policy's or a person's episodes as a Minari or LeRobot dataset."""

    out: Annotated[Path, arg(metavar="DIR")]
    """A new or empty directory."""
    episodes: int = 10
    format: Literal["minari", "lerobot"] = "minari"
    images: Annotated[tuple[str, ...], describe_value("CAMERA [CAMERA ...]")] = ()
    """Add these cameras' images to the observation: head, wrist."""
    successes_only: bool = False
    """Drop failed episodes, and record others in their place."""
    teleop: bool = False
    """Drive the legged robot with the keyboard; Q ends an episode."""
    replay: Annotated[Path | None, describe_value("FILE")] = None
    """Make the legged robot follow a CSV or TUM file in each episode."""

    def run(self) -> None:
        from ..recording.demonstrations import record_demonstrations

        if self.teleop and self.replay:
            raise UsageError("--replay is not allowed with --teleop")
        keywords = self.env_keywords | ({"images": list(self.images)} if self.images else {})
        source: Any = None
        if self.teleop:
            from maniploco_envs.commanding.teleop import read_keyboard_commands

            source, keywords["render_mode"] = read_keyboard_commands, "human"
        elif self.replay:
            from maniploco_envs.commanding.replay import prepare_replay
            from maniploco_envs.commanding.trajectory_file import read_trajectory

            source = partial(prepare_replay, read_trajectory(self.replay), False)
        record_demonstrations(
            self.load_policy(),
            self.out,
            self.episodes,
            self.format,
            seed=self.seed,
            successes_only=self.successes_only,
            source=source,
            env_keywords=keywords,
        )
