"""The Husky's two cameras. The head camera has the real robot's parameters; the wrist camera is an addition."""

import math

from ..math import geometry as g
from ..math import poses
from .camera import Camera, compute_camera_quat

PIVOT = (0.345, 0.0, 0.51176)
LENS_HEIGHT = 0.06136
PAN = (-2.775, 2.775)
TILT = (-0.82, 0.52)
HEAD_SPEED = 1.0  # rad/s, about either axis

# Behind the palm, and turned forward from straight down until it sees both the fingertips and the way ahead.
WRIST = Camera(
    "hand",
    (0.11, 0.0, 0.03),
    g.multiply(g.from_rpy(0.0, -0.65, 0.0), g.from_yaw(-math.pi / 2)),
    width=320,
    height=240,
    field_of_view=90.0,
)


def get_head_camera(pan: float, tilt: float) -> Camera:
    """Return the head camera at `pan` (left) and `tilt` (up), in radians. The head is massless and not simulated."""
    pos = poses.apply((PIVOT, g.from_rpy(0.0, -tilt, pan)), (0.0, 0.0, LENS_HEIGHT))
    return Camera("chassis", pos, compute_camera_quat(pan, tilt), width=1024, height=768, field_of_view=66.0, near=0.12)


def compute_head_angles(target: g.Vec) -> tuple[float, float]:
    """Return the pan and tilt, clamped to their limits, that face `target`, a point in the base's frame."""
    distance, elevation, azimuth = g.to_spherical(g.sub(target, PIVOT))
    return g.clamp(azimuth, *PAN), g.clamp(elevation - math.atan2(LENS_HEIGHT, distance), *TILT)
