"""Vectors and unit quaternions (w, x, y, z) as tuples, which Numba keeps in registers."""

import math
from typing import Any

from .compiled import compiled

Vec = tuple[float, float, float]
Quat = tuple[float, float, float, float]

ZERO: Vec = (0.0, 0.0, 0.0)
IDENTITY: Quat = (1.0, 0.0, 0.0, 0.0)


@compiled
def vec(row: Any) -> Vec:
    return (float(row[0]), float(row[1]), float(row[2]))


@compiled
def quat(row: Any) -> Quat:
    return (float(row[0]), float(row[1]), float(row[2]), float(row[3]))


@compiled
def copy_into(row: Any, values: Any) -> None:
    """Copy a tuple or a row; much quicker to compile and to run than slice assignment."""
    for index in range(len(values)):
        row[index] = values[index]


@compiled
def fill(row: Any, value: float) -> None:
    for index in range(len(row)):
        row[index] = value


@compiled
def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@compiled
def add(a: Vec, b: Vec) -> Vec:
    return (a[0] + b[0], a[1] + b[1], a[2] + b[2])


@compiled
def sub(a: Vec, b: Vec) -> Vec:
    return (a[0] - b[0], a[1] - b[1], a[2] - b[2])


@compiled
def scale(a: Vec, factor: float) -> Vec:
    return (a[0] * factor, a[1] * factor, a[2] * factor)


@compiled
def dot(a: Vec, b: Vec) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compiled
def cross(a: Vec, b: Vec) -> Vec:
    return (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


@compiled
def norm(a: Vec) -> float:
    return math.sqrt(a[0] * a[0] + a[1] * a[1] + a[2] * a[2])


@compiled
def multiply(a: Quat, b: Quat) -> Quat:
    return (
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
    )


@compiled
def inverse(q: Quat) -> Quat:
    return (q[0], -q[1], -q[2], -q[3])


@compiled
def rotate(q: Quat, v: Vec) -> Vec:
    axis = (q[1], q[2], q[3])
    double_cross = scale(cross(axis, v), 2.0)
    return add(add(v, scale(double_cross, q[0])), cross(axis, double_cross))


@compiled
def quat_rotate_inverse(q: Quat, v: Vec) -> Vec:
    return rotate(inverse(q), v)


@compiled
def quat_from_axis_angle(axis: Vec, angle: float) -> Quat:
    sine = math.sin(0.5 * angle)
    return (math.cos(0.5 * angle), axis[0] * sine, axis[1] * sine, axis[2] * sine)


@compiled
def from_yaw(yaw: float) -> Quat:
    return quat_from_axis_angle((0.0, 0.0, 1.0), yaw)


@compiled
def from_rpy(roll: float, pitch: float, yaw: float) -> Quat:
    """Roll about x, then pitch about y, then yaw about z, all fixed axes, as in URDF."""
    return multiply(
        from_yaw(yaw),
        multiply(quat_from_axis_angle((0.0, 1.0, 0.0), pitch), quat_from_axis_angle((1.0, 0.0, 0.0), roll)),
    )


@compiled
def to_rpy(q: Quat) -> Vec:
    w, x, y, z = q
    return (
        math.atan2(2.0 * (w * x + y * z), 1.0 - 2.0 * (x * x + y * y)),
        math.asin(clamp(2.0 * (w * y - z * x), -1.0, 1.0)),
        math.atan2(2.0 * (w * z + x * y), 1.0 - 2.0 * (y * y + z * z)),
    )


@compiled
def from_rotvec(v: Vec) -> Quat:
    angle = norm(v)
    return quat_from_axis_angle(scale(v, 1.0 / angle), angle) if angle > 1e-12 else IDENTITY


@compiled
def compute_rotation_error(start: Quat, end: Quat) -> Vec:
    """Return the shortest rotation vector from `start` to `end`, in the frame that both are given in."""
    w, x, y, z = multiply(end, inverse(start))
    sine = norm((x, y, z))
    if sine < 1e-12:
        return ZERO
    return scale((x, y, z), math.copysign(2.0 * math.atan2(sine, abs(w)) / sine, w))


@compiled
def slerp(start: Quat, end: Quat, fraction: float) -> Quat:
    return multiply(from_rotvec(scale(compute_rotation_error(start, end), fraction)), start)


@compiled
def from_spherical(lpy: Vec) -> Vec:
    """Convert (length, elevation, azimuth) to (x, y, z). Angles are in radians."""
    horizontal = lpy[0] * math.cos(lpy[1])
    return (horizontal * math.cos(lpy[2]), horizontal * math.sin(lpy[2]), lpy[0] * math.sin(lpy[1]))


@compiled
def to_spherical(v: Vec) -> Vec:
    """Convert (x, y, z) to (length, elevation, azimuth). Angles are in radians."""
    return (norm(v), math.atan2(v[2], math.hypot(v[0], v[1])), math.atan2(v[1], v[0]))
