"""The legged robots' on-board cameras, for the keywords `images` and `camera`."""

from ...math import geometry as g
from ...robots.camera import Camera, compute_camera_quat
from ...robots.legged import Quadruped

HEAD_OFFSET = 0.12  # m ahead of the front feet, for the Go1
HEAD_ELEVATION = -0.26  # rad
WRIST_OFFSET = (-0.074, 0.0, 0.055)  # m from the hand point, for the WidowX
WRIST_ELEVATION = -0.25  # rad


def build_cameras(quadruped: Quadruped, front_foot_x: float) -> dict[str, Camera]:
    """Return `head`, which looks ahead from the trunk, and with an arm `wrist`, which looks along the hand."""
    head_pos = (front_foot_x + HEAD_OFFSET * quadruped.scale.height, 0.0, 0.0)
    cameras = {
        "head": Camera(quadruped.trunk.name, head_pos, compute_camera_quat(0, HEAD_ELEVATION), field_of_view=87.0)
    }
    if (arm := quadruped.arm).links:
        pos = g.add(arm.hand_point, g.scale(WRIST_OFFSET, quadruped.scale.arm_length))
        cameras["wrist"] = Camera(arm.links[-1].name, pos, compute_camera_quat(0, WRIST_ELEVATION), field_of_view=75.0)
    return cameras
