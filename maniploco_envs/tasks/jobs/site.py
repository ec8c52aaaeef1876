"""The frame in which a job positions its props for one episode."""

from collections.abc import Mapping

import numpy as np

from ...math import geometry as g
from ...math import poses
from ...math.compiled import Record
from ...physics.scene import Scene
from ...robots.kinematics import compute_link_poses
from ...robots.legged import Arm

DISTANCE_RANGE = (1.0, 2.0)
BEARING_HALF_RANGE = 0.5
HEADING_HALF_RANGE = 0.2
FOOTPRINT = np.linspace(-0.2, 0.2, 9)  # m along each axis


class Site:
    """A frame on the ground, 1 to 2 m from the robot. Its x axis leads away from the robot.

    It is level. On a terrain, it is at the highest point within 0.2 m.
    """

    def __init__(
        self,
        env_index: int,
        setup: Record,
        scene: Scene,
        arm: Arm,
        points: Mapping[str, np.ndarray],
        generator: np.random.Generator,
    ) -> None:
        self.env_index, self._setup, self._scene, self._arm, self._points = env_index, setup, scene, arm, points
        self.robot_heading = g.to_rpy(g.quat(setup["base_quat"]))[2]
        bearing = self.robot_heading + generator.uniform(-BEARING_HALF_RANGE, BEARING_HALF_RANGE)
        offset = g.from_spherical((generator.uniform(*DISTANCE_RANGE), 0.0, bearing))
        x, y, _ = g.add(g.vec(setup["base_pos"]), offset)
        self.origin = (x, y, 0.0)
        if not scene.terrain.is_flat:
            heights = scene.terrain.sample_heights(setup["ground"], x + FOOTPRINT, y + FOOTPRINT[:, None])
            self.origin = (x, y, float(heights.max()))
        self.heading = bearing + generator.uniform(-HEADING_HALF_RANGE, HEADING_HALF_RANGE)

    def to_world(self, pos: g.Vec) -> g.Vec:
        """Transform `pos` from the site's frame to the world frame."""
        return poses.apply((self.origin, g.from_yaw(self.heading)), (float(pos[0]), float(pos[1]), float(pos[2])))

    def mark(self, point: str, pos: g.Vec) -> None:
        """Set the job's point named `point` to `pos`, in the site's frame."""
        self._points[point][self.env_index] = self.to_world(pos)

    def put(self, prop: str, pos: g.Vec) -> None:
        """Position `prop` at `pos` in the site's frame, aligned with the site's heading."""
        self._setup["prop_pose"][self._scene.prop_index[prop]] = self.to_world(pos) + g.from_yaw(self.heading)

    def put_in_hand(self, prop: str, width: float, offset: g.Vec = g.ZERO) -> None:
        """Position `prop` at `offset` from the centre of the grasp, and open the fingers to `width` metres."""
        robot = self._scene.robot
        gripper, finger_ids = self._arm.gripper, robot.find_joints([each.name for each in robot.self_locking_joints])
        assert gripper is not None
        self._setup["joint_pos"][finger_ids] = width / gripper.lever / len(finger_ids)
        hand = self.link_pose(self._arm.links[-1].name)
        centre = poses.apply(hand, g.add(g.add(self._arm.hand_point, gripper.get_grasp_offset(width)), offset))
        self._setup["prop_pose"][self._scene.prop_index[prop]] = centre + hand[1]

    def link_pose(self, link: str) -> poses.Pose:
        """Return the initial pose of `link` in the world frame."""
        robot, setup = self._scene.robot, self._setup
        link_poses = compute_link_poses(robot, g.vec(setup["base_pos"]), g.quat(setup["base_quat"]), setup["joint_pos"])
        return link_poses[robot.link_index[link]]
