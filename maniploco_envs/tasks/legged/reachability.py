"""Whether an arm can reach a hand pose from the default stance."""

import math

from ...math import geometry as g
from ...math.compiled import Record, compiled
from ...robots.kinematics import allocate_angles, allocate_jacobian, compute_tip_pose, step_inverse_kinematics
from ...robots.legged_params import get_shoulder_offset

MAX_STRETCH = 0.9  # of the arm's length; the trunk has to move toward a farther goal
POSITION_TOLERANCE = 0.03  # of the arm's length
IK_STEP = 0.5  # rad
IK_DAMPING = 0.03
ORIENTATION_WEIGHTS = (0.02,) * 3 + (0.15,) * 7 + (0.01,) * 4  # m/rad in each iteration


@compiled
def project_on_workspace(params: Record, goal: g.Vec, quat: g.Quat) -> tuple[bool, g.Quat]:
    """Solve any arm's inverse kinematics numerically, with priority on the position.

    Returns:
        Whether the joints' limits let the hand reach toward `goal`, and the orientation nearest to `quat` there.
    """
    arm, offset = params.arm, get_shoulder_offset(goal, params)
    pos = g.add(g.vec(params.shoulder), g.scale(offset, min(1.0, MAX_STRETCH * params.arm_length / g.norm(offset))))
    angles = allocate_angles()
    g.copy_into(angles, params.default[: arm.size])
    for weight in ORIENTATION_WEIGHTS:
        step_inverse_kinematics(arm, angles, pos, quat, weight, IK_DAMPING, IK_STEP / arm.speed[0])
    reached_pos, reached_quat = compute_tip_pose(arm, angles, allocate_jacobian())
    return g.norm(g.sub(reached_pos, pos)) < POSITION_TOLERANCE * params.arm_length, reached_quat


@compiled
def can_reach(params: Record, goal: g.Vec, quat: g.Quat) -> bool:
    """Return whether a closed-form solution is within the limits of an arm that has one."""
    arm, pointing = params.arm, g.rotate(quat, (1.0, 0.0, 0.0))
    x, y, z = g.sub(get_shoulder_offset(goal, params), g.scale(pointing, arm.pos[5, 0] + arm.pos[6, 0]))  # the wrist
    upper, lean = math.hypot(arm.pos[2, 0], arm.pos[2, 2]), math.atan2(arm.pos[2, 0], arm.pos[2, 2])
    fore = arm.pos[3, 0] + arm.pos[4, 0]
    cosine = (x * x + y * y + z * z - upper * upper - fore * fore) / (2 * upper * fore)
    if abs(cosine) > 1:
        return False
    for facing in (1.0, -1.0):  # the arm may also reach backward over itself
        for bend in (math.acos(cosine), -math.acos(cosine)):
            waist, elbow = math.atan2(facing * y, facing * x), bend + lean - math.pi / 2
            shoulder = (
                math.atan2(facing * math.hypot(x, y), z)
                - math.atan2(fore * math.sin(bend), upper + fore * cosine)
                - lean
            )
            shoulder = (shoulder + math.pi) % (2 * math.pi) - math.pi
            along = g.quat_rotate_inverse(g.from_rpy(0.0, shoulder + elbow, waist), pointing)[0]
            allowed = math.acos(g.clamp(along, -1.0, 1.0)) <= max(arm.upper[4], -arm.lower[4])
            for joint, angle in enumerate((waist, shoulder, elbow)):
                allowed &= arm.lower[joint] <= angle <= arm.upper[joint]
            if allowed:
                return True
    return False
