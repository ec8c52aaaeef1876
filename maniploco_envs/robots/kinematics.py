"""Forward and inverse kinematics of one kinematic chain, in the base's frame."""

import numpy as np

from ..math import geometry as g
from ..math.compiled import Record, compiled
from ..math.stack import define_stack_allocator
from .model import Robot

MAX_JOINTS = 7
STRETCH_ERROR_THRESHOLD = 0.02
STRETCH_DAMPING = 1.0

CHAIN = np.dtype(
    [
        ("size", "i8"),
        ("joint", "i8", MAX_JOINTS),  # index among the robot's joints
        ("pos", "f8", (MAX_JOINTS + 1, 3)),  # each joint's frame in the last one's; then the tip's
        ("quat", "f8", (MAX_JOINTS + 1, 4)),
        ("axis", "f8", (MAX_JOINTS, 3)),
        ("lower", "f8", MAX_JOINTS),
        ("upper", "f8", MAX_JOINTS),
        ("speed", "f8", MAX_JOINTS),
    ]
)

allocate_angles = define_stack_allocator(MAX_JOINTS)
allocate_jacobian = define_stack_allocator(MAX_JOINTS, 6)
_allocate_system = define_stack_allocator(MAX_JOINTS, MAX_JOINTS + 1)


def make_chain(robot: Robot, tip: str, offset: g.Vec = g.ZERO) -> Record:
    """Return the CHAIN record of the revolute joints from the base to the point `offset` on the link `tip`."""
    chain = np.zeros(1, CHAIN).view(np.recarray)[0]
    pos, quat = g.ZERO, g.IDENTITY
    for link in (robot.links[index] for index in robot.chain(tip)):
        pos, quat = g.add(pos, g.rotate(quat, link.pos)), g.multiply(quat, link.quat)
        if joint := link.joint:
            joint_index = chain["size"]
            if joint.is_prismatic or joint_index == MAX_JOINTS:
                raise ValueError(f"the limb that ends at {tip!r} must have at most {MAX_JOINTS} joints, all hinges")
            chain.joint[joint_index], chain.axis[joint_index] = robot.joints.index(joint), joint.axis
            chain.pos[joint_index], chain.quat[joint_index] = pos, quat
            chain.lower[joint_index], chain.upper[joint_index], chain.speed[joint_index] = (
                joint.lower,
                joint.upper,
                joint.speed,
            )
            chain["size"] += 1
            pos, quat = g.ZERO, g.IDENTITY
    chain.pos[chain["size"]], chain.quat[chain["size"]] = g.add(pos, g.rotate(quat, offset)), quat
    return chain


def compute_link_poses(robot: Robot, pos: g.Vec, quat: g.Quat, joint_pos: np.ndarray) -> list[tuple[g.Vec, g.Quat]]:
    """Return every link's pose, given the base's `pos` and `quat`. It is too slow for the step loop."""
    poses, values = [(pos, quat)], iter(joint_pos.tolist())
    for link in robot.links[1:]:
        pos, quat = poses[robot.link_index[str(link.parent)]]
        pos, quat = g.add(pos, g.rotate(quat, link.pos)), g.multiply(quat, link.quat)
        if link.joint and link.joint.is_prismatic:
            pos = g.add(pos, g.rotate(quat, g.scale(link.joint.axis, next(values))))
        elif link.joint:
            quat = g.multiply(quat, g.quat_from_axis_angle(link.joint.axis, next(values)))
        poses.append((pos, quat))
    return poses


@compiled
def compute_tip_pose(chain: Record, joint_pos: np.ndarray, jacobian: np.ndarray) -> tuple[g.Vec, g.Quat]:
    """Return the tip's pose, and fill `jacobian` (joints, 6) with its linear and angular Jacobian."""
    pos, quat = g.vec(chain.pos[0]), g.quat(chain.quat[0])
    for joint_index in range(chain.size):
        axis = g.vec(chain.axis[joint_index])
        g.copy_into(jacobian[joint_index], pos + g.rotate(quat, axis))
        quat = g.multiply(quat, g.quat_from_axis_angle(axis, joint_pos[chain.joint[joint_index]]))
        pos = g.add(pos, g.rotate(quat, g.vec(chain.pos[joint_index + 1])))
        quat = g.multiply(quat, g.quat(chain.quat[joint_index + 1]))
    for joint_index in range(chain.size):
        axis = (jacobian[joint_index, 3], jacobian[joint_index, 4], jacobian[joint_index, 5])
        g.copy_into(jacobian[joint_index], g.cross(axis, g.sub(pos, g.vec(jacobian[joint_index]))))
    return pos, quat


@compiled
def compute_tip_velocity(chain: Record, joint_vel: np.ndarray, jacobian: np.ndarray) -> g.Vec:
    """Return the tip's linear velocity, given the `jacobian` from `compute_tip_pose`."""
    velocity = g.ZERO
    for joint_index in range(chain.size):
        velocity = g.add(velocity, g.scale(g.vec(jacobian[joint_index]), joint_vel[chain.joint[joint_index]]))
    return velocity


@compiled
def compute_joint_gradient(jacobian: np.ndarray, joint: int) -> g.Vec:
    """Return row `joint` of a three-joint chain's inverse Jacobian. It is damped to stay finite at full extension."""
    normal = g.cross(g.vec(jacobian[(joint + 1) % 3]), g.vec(jacobian[(joint + 2) % 3]))
    determinant = g.dot(normal, g.vec(jacobian[joint]))
    return g.scale(normal, determinant / (determinant * determinant + 1e-8))


@compiled
def step_inverse_kinematics(
    chain: Record,
    joint_pos: np.ndarray,
    pos: g.Vec,
    quat: g.Quat,
    orientation_weight: float,
    damping: float,
    seconds: float,
    posture: np.ndarray | None = None,
) -> tuple[float, float]:
    """Move `joint_pos` one damped least-squares step toward a tip pose; return the errors (m, rad) before it.

    `orientation_weight` is in m/rad. Joints stay within their position limits, and within their speed limits over
    `seconds`; the other joints compensate for a clamped one. `posture` (joints, 2) holds each joint's preferred
    angle and its weight in m/rad.
    """
    size = chain.size
    jacobian = allocate_jacobian()
    tip_pos, tip_quat = compute_tip_pose(chain, joint_pos, jacobian)
    position_error, rotation_error = g.sub(pos, tip_pos), g.compute_rotation_error(tip_quat, quat)
    error = position_error + rotation_error
    system, work = _allocate_system(), _allocate_system()
    for row in range(size):
        g.fill(system[row], 0.0)
        for axis in range(6):
            weighted = jacobian[row, axis] * (1.0 if axis < 3 else orientation_weight * orientation_weight)
            system[row, size] += weighted * error[axis]
            for column in range(size):
                system[row, column] += weighted * jacobian[column, axis]
        # Damping that grows with the error keeps an extended arm from oscillating at an unreachable goal.
        system[row, row] += (
            damping * damping
            + STRETCH_DAMPING * max(0.0, min(g.norm(position_error), 0.2) - STRETCH_ERROR_THRESHOLD) * system[row, row]
        )
        if posture is not None:
            system[row, row] += posture[row, 1] ** 2
            system[row, size] += posture[row, 1] ** 2 * (posture[row, 0] - joint_pos[chain.joint[row]])

    for _ in range(size + 1):
        _solve_linear_system(system, work, size)
        worst_index, excess, clamped_step = -1, 1e-12, 0.0
        for joint_index in range(size):
            angle, max_step = joint_pos[chain.joint[joint_index]], chain.speed[joint_index] * seconds
            allowed = g.clamp(
                g.clamp(work[joint_index, size], chain.lower[joint_index] - angle, chain.upper[joint_index] - angle),
                -max_step,
                max_step,
            )
            if abs(work[joint_index, size] - allowed) > excess:
                worst_index, excess, clamped_step = joint_index, abs(work[joint_index, size] - allowed), allowed
        if worst_index < 0:
            break
        for column in range(size):
            system[worst_index, column] = 1.0 if column == worst_index else 0.0
        system[worst_index, size] = clamped_step
    for joint_index in range(size):
        joint_pos[chain.joint[joint_index]] += work[joint_index, size]
    return g.norm(position_error), g.norm(rotation_error)


@compiled
def _solve_linear_system(system: np.ndarray, work: np.ndarray, size: int) -> None:
    """Leave the solution of an augmented positive definite system of `size` rows in column `size` of `work`."""
    for row in range(size):
        g.copy_into(work[row], system[row])
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = work[row, pivot] / work[pivot, pivot]
            for column in range(pivot + 1, size + 1):
                work[row, column] -= factor * work[pivot, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            work[row, size] -= work[row, column] * work[column, size]
        work[row, size] /= work[row, row]
