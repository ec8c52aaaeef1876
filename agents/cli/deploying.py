"""The commands that export, calibrate and deploy, and the one that trains the pose estimator."""

import json
import math
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from maniploco_envs.validation import Engine

from ..runs.files import check_overwrite
from .arguments import describe_value
from .command import Command, EnvCommand, PolicyCommand


@dataclass(kw_only=True)
class Export(PolicyCommand):
    """Write a policy as one ONNX file."""

    out: Annotated[Path, arg(metavar="FILE.onnx")]
    """The file to write."""
    force: bool = False
    """Replace the file if it exists."""

    def run(self) -> None:
        from ..inference.export import export

        check_overwrite(self.out, self.force)
        export(self.load_policy(), self.out)


@dataclass(kw_only=True)
class TrainEstimator(Command):
    """Render randomised images and train the pose estimator on them."""

    out: Annotated[Path, describe_value("DIR")] = Path("runs/estimator")
    """The directory of the images and the networks."""
    images: Annotated[int | None, describe_value()] = None
    """The number of images (default: 70,000, which take 3 GB)."""
    steps: Annotated[int | None, describe_value()] = None
    """The keypoint network's training steps (default: 12,000)."""
    seed: int = 0

    def run(self) -> None:
        from ..pose_estimation import training

        given = {name: value for name in ("images", "steps", "seed") if (value := getattr(self, name)) is not None}
        try:
            training.train_estimator(self.out, training.TrainingConfig(**given))
        except KeyboardInterrupt:
            print("Stopped. The same command continues.", file=sys.stderr)
            raise
        option = shlex.join(["--env", "perception=camera", f"estimator={self.out}"])
        print(f"Saved the estimator. Use it with: {option}", file=sys.stderr)


@dataclass(kw_only=True)
class Calibrate(Command):
    """Find a camera's pose from pairs of hand and tag poses."""

    pairs: Positional[Path]
    """A CSV file with the columns hand_x, _y, _z, _qw, _qx, _qy, _qz, and the same for tag_."""
    camera: Literal["base", "wrist"]
    """Where the camera is fixed."""
    json: bool = False
    """Print one JSON object, in metres and radians."""

    def run(self) -> None:
        from maniploco_envs.perception import hand_eye

        result = hand_eye.calibrate(*hand_eye.read_pairs(self.pairs), self.camera)
        if self.json:
            print(json.dumps(result._asdict() | {"camera": sum(result.camera, ()), "tag": sum(result.tag, ())}))
            return
        frames = ("base" if self.camera == "base" else "hand", hand_eye.MOUNTS[self.camera])
        for name, frame, (pos, quat) in zip(("camera", "tag"), frames, result[:2], strict=True):
            pose = [round(each, 5) for each in pos + quat]
            print(f"{name} in the {frame}'s frame [x, y, z, qw, qx, qy, qz]: {pose}")
        for name, (metres, radians) in (("residual", result[2:4]), ("uncertainty of the camera's pose", result[4:6])):
            print(f"{name}: {1000 * metres:.2f} mm, {math.degrees(radians):.3f} degrees")
        print(f"tag scale (measured distance / true distance): {result.tag_scale:.4f}")


@dataclass(kw_only=True)
class RosCommand(Command):
    allow_network: bool = False
    """Reach other machines, and not only loopback."""
    ros_args: Annotated[tuple[str, ...], describe_value("...")] = ()
    """The rest of the command line goes to ROS: -p name:=value"""


@dataclass(kw_only=True)
class RosPolicy(RosCommand):
    """Run an exported policy as a ROS 2 node; it starts disarmed."""

    file: Positional[Path]
    """An ONNX file from `maniploco export`."""

    def run(self) -> None:
        from maniploco_envs.deployment.ros import node, policy_nodes

        node.run(lambda: policy_nodes.create_policy_node(self.file), self.ros_args, self.allow_network)


@dataclass(kw_only=True)
class RosSimulator(RosCommand, EnvCommand):
    """Simulate a robot on its ROS 2 topics."""

    task: Positional[Literal["husky", "wholebody"]]
    """husky or wholebody."""
    engine: Engine = "pybullet"
    seed: int = 0

    def run(self) -> None:
        from maniploco_envs.deployment.ros import node, simulator_nodes

        kwargs = {"engine": self.engine} | self.env_keywords
        node.run(
            lambda: simulator_nodes.SIMULATORS[self.task](self.seed, **kwargs),
            self.ros_args,
            self.allow_network,
            use_shared_memory=True,
        )


@dataclass(kw_only=True)
class RosEstimator(RosCommand):
    """Publish an object's pose from a ROS 2 camera's images."""

    object: Positional[str]
    """Such as cube or coke_can."""
    estimator: Annotated[str | None, describe_value("NAME")] = None
    """A registered estimator, or a directory from train-estimator."""

    def run(self) -> None:
        from maniploco_envs.deployment.ros import estimator_node, node

        node.run(
            lambda: estimator_node.EstimatorNode(self.object, self.estimator),
            self.ros_args,
            self.allow_network,
            use_shared_memory=True,
        )
