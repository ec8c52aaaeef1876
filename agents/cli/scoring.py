"""The `eval` and `play` commands."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from maniploco_envs.validation import Engine, UsageError

from ..runs.files import check_overwrite
from .arguments import accept_optional_path, describe_value
from .command import EnvCommand, PolicyCommand


@dataclass(kw_only=True)
class EpisodeCommand(PolicyCommand, EnvCommand):
    engine: Engine = "pybullet"
    seed: int = 0
    """The seed of the first episode."""

    @property
    def env_keywords(self) -> dict[str, Any]:
        return {"engine": self.engine} | super().env_keywords


@dataclass(kw_only=True)
class Evaluate(EpisodeCommand):
    """Score a policy, with deterministic actions."""

    episodes: int = 100
    json: bool = False
    """Print one JSON object and nothing else."""

    plot: Annotated[Path | None, accept_optional_path(Path("evaluation.png")), describe_value()] = None
    """Draw the first episode's errors, torques and footfalls in a .png, .pdf or .svg (default: evaluation.png)."""
    force: bool = False
    """Replace the file of --plot."""

    def run(self) -> None:
        from ..inference.evaluation import evaluate

        trace = None
        if self.plot:
            from ..inference import episode_plot

            episode_plot.check_plot_path(self.plot, self.force)
            trace = episode_plot.EpisodeTrace()
        _print_scores(
            lambda: evaluate(self.load_policy(), self.episodes, self.seed, trace, **self.env_keywords), self.json
        )
        if self.plot and trace:
            episode_plot.save_episode_plot(trace, self.plot)
            print(f"Saved the plot in {self.plot}", file=sys.stderr)


@dataclass(kw_only=True)
class Play(EpisodeCommand):
    """Show a policy in a window or on a web page, or write one episode as a video."""

    video: Annotated[Path | None, describe_value("FILE")] = None
    """An .mp4 or .gif to write; it needs no display."""
    size: Annotated[str | None, describe_value("WIDTHxHEIGHT")] = None
    """The size of the video or the window, in pixels. A video's default is 480x360."""
    camera: Annotated[str | None, describe_value("NAME")] = None
    """The view: default, front, back, left, right or top; in a video, also head or wrist."""
    viewer: bool = False
    """Serve an interactive page on 127.0.0.1, until Ctrl-C."""
    teleop: bool = False
    """Drive the legged robot with the keyboard."""
    replay: Annotated[Path | None, describe_value("FILE")] = None
    """Make the legged robot follow a CSV file (t, x, y, z) or a TUM file."""
    servo: bool = False
    """Make the legged robot pick up a cup found by AprilTags in the wrist camera."""
    relative: bool = False
    """Start the --replay path at the hand's present pose."""
    record: Annotated[Path | None, describe_value("FILE")] = None
    """Save the commands as a CSV file for --replay."""
    force: bool = False
    """Replace the file of --video or --record."""
    json: bool = False
    """Print one JSON object and nothing else; only --teleop opens a window."""

    def run(self) -> None:
        from maniploco_envs.commanding.replay import prepare_replay
        from maniploco_envs.commanding.trajectory_file import read_trajectory

        from .. import scripted
        from ..inference import playback

        self._check_options()
        kwargs, source = self.env_keywords | playback.parse_frame_options(self.size, self.camera), None
        if self.replay:
            source = partial(prepare_replay, read_trajectory(self.replay), self.relative)
        elif self.teleop:
            from maniploco_envs.commanding.teleop import read_keyboard_commands as source  # type: ignore[assignment]
        elif self.servo:
            kwargs["perception"] = "camera"

        def compute_scores() -> dict[str, float]:
            policy, window = self.load_policy(), self.teleop or not self.json
            if self.servo:
                policy = scripted.create_servo_agent(policy)
            if self.viewer:
                return playback.play_in_viewer(policy, self.seed, **kwargs)
            return playback.play(policy, self.seed, self.video, window, source, self.record, **kwargs)

        _print_scores(compute_scores, self.json)

    def _check_options(self) -> None:
        if len(sources := [f"--{name}" for name in ("viewer", "teleop", "replay", "servo") if getattr(self, name)]) > 1:
            raise UsageError(f"{sources[1]} is not allowed with {sources[0]}")
        for name in ("video", "size"):
            if self.viewer and getattr(self, name):
                raise UsageError(f"--{name} is not allowed with --viewer")
        if self.teleop and self.video:
            raise UsageError("--teleop needs a window; use --record FILE, and then --replay FILE --video")
        if self.record and not (self.teleop or self.replay):
            raise UsageError("--record needs --teleop or --replay")
        if self.relative and not self.replay:
            raise UsageError("--relative needs --replay")
        for path in filter(None, (self.video, self.record)):
            check_overwrite(path, self.force)
        if self.record and self.record.resolve() in [path.resolve() for path in (self.replay, self.video) if path]:
            raise UsageError(f"--record {self.record} is also the file of --replay or --video; choose another name")


def _print_scores(compute_scores: Callable[[], dict[str, float]], as_json: bool) -> None:
    from maniploco_envs.physics.pybullet.client import suppress_output

    with suppress_output([1] if as_json else []):  # a window, or an external agent, may print
        scores = compute_scores()
    print(json.dumps(scores) if as_json else "\n".join(f"{name:28}{value:.4g}" for name, value in scores.items()))
