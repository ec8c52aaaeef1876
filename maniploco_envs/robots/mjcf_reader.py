"""Reads an MJCF file from the model that MuJoCo compiles, which has its defaults, frames and meshes resolved."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from ..math import geometry as g
from ..math import poses
from .geoms import convert_geom, get_pose
from .mesh import MeshData
from .model import MASSLESS, Inertia, Joint, Link, Shape

MAX_VISIBLE_GROUP = 2  # MuJoCo's viewer hides the groups above it


def read_mjcf(path: Path) -> list[Link]:
    """Return a link for each body, and massless ones for named sites and colliders, which a config may then name."""
    spec = mujoco.MjSpec.from_string(path.read_text("utf-8-sig")) if path.suffix != ".xml" else None
    spec = spec or mujoco.MjSpec.from_file(str(path))
    spec.modelfiledir = f"{path.resolve().parent}/"
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    _delete_missing_visuals(spec, path)
    model = spec.compile()
    _warn_of_unsupported_features(model)
    used_names = {model.body(body_id).name for body_id in range(model.nbody)}
    return [link for body_id in range(1, model.nbody) for link in _convert_body(model, body_id, used_names)]


def _delete_missing_visuals(spec: mujoco.MjSpec, path: Path) -> None:
    paired_geoms = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    for mesh in spec.meshes:
        if mesh.file and not (file := path.parent / mesh.compiler.meshdir / mesh.file).is_file():
            for geom in [geom for geom in spec.geoms if geom.meshname == (mesh.name or Path(mesh.file).stem)]:
                if geom.contype or geom.conaffinity or geom.name in paired_geoms:
                    raise ValueError(f"the collision mesh of the body {geom.parent.name!r} was not found: {file}")
                spec.delete(geom)
            spec.delete(mesh)
            warnings.warn(f"the visual mesh {file} was not found, and is not drawn", stacklevel=2)


def _warn_of_unsupported_features(model: mujoco.MjModel) -> None:
    joint_names = np.array([model.joint(index).name for index in range(model.njnt)], dtype=str)
    features = {
        "ball joints, which are held": joint_names[model.jnt_type == mujoco.mjtJoint.mjJNT_BALL.value].tolist(),
        "joint springs": joint_names[model.jnt_stiffness != 0].tolist(),
        "tendons": [model.tendon(index).name or index for index in range(model.ntendon)],
        "equality constraints between bodies": [
            model.eq(index).name or index
            for index in range(model.neq)
            if model.eq_type[index] != mujoco.mjtEq.mjEQ_JOINT.value
        ],
    }
    for feature, names in features.items():
        if names:
            warnings.warn(f"maniploco does not simulate {feature}: {names}", stacklevel=2)


def _get_body_name(model: mujoco.MjModel, body_id: int) -> str:
    return model.body(body_id).name or f"body_{body_id}"


def _convert_body(model: mujoco.MjModel, body_id: int, used_names: set[str]) -> Iterator[Link]:
    """Yield a massless link at each joint's anchor, unless it is the body's only joint and is at its origin."""
    body, name = model.body(body_id), _get_body_name(model, body_id)
    parent = _get_body_name(model, body.parentid[0]) if body.parentid[0] else None
    pose, own_joint = get_pose(body), None
    movable_types = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)
    joint_ids = [
        index for index in np.flatnonzero(model.jnt_bodyid == body_id) if model.jnt_type[index] in movable_types
    ]
    for joint_id in joint_ids:
        anchor, joint = g.vec(model.jnt_pos[joint_id]), _convert_joint(model, int(joint_id))
        reference = model.qpos0[model.jnt_qposadr[joint_id]]  # the joint's position in the pose that the file shows
        link = Link(f"{name}/{joint.name}", MASSLESS, parent, joint=joint)
        pose = link.with_pose(poses.compose(pose, (anchor, g.IDENTITY))).compute_pose(-reference)
        if len(joint_ids) == 1 and not any(anchor):
            own_joint = joint
        else:
            yield link.with_pose(pose)
            parent, pose = link.name, (g.scale(anchor, -1.0), g.IDENTITY)

    geoms = [model.geom(index) for index in np.flatnonzero(model.geom_bodyid == body_id)]
    colliders = [geom for geom in geoms if _is_collider(model, geom)]
    visuals = [geom for geom in geoms if geom.group[0] <= MAX_VISIBLE_GROUP]
    inertia = Inertia.from_moments(body.mass[0], g.ZERO, g.vec(body.inertia))
    yield Link(
        name,
        inertia.transform((g.vec(body.ipos), g.quat(body.iquat))),
        parent,
        joint=own_joint,
        colliders=tuple(_convert_geom(model, geom) for geom in colliders if geom.name in {"", *used_names}),
        visuals=tuple(_convert_geom(model, geom) for geom in visuals),
    ).with_pose(pose)
    sites = [model.site(index) for index in np.flatnonzero(model.site_bodyid == body_id)]
    for element in (*colliders, *sites):
        if element.name and element.name not in used_names:
            used_names.add(element.name)
            shapes = (_convert_geom(model, element),) if any(element is geom for geom in colliders) else ()
            centred_shapes = tuple(replace(shape, pos=g.ZERO, rpy=g.ZERO) for shape in shapes)
            yield Link(element.name, MASSLESS, name, colliders=centred_shapes).with_pose(get_pose(element))


def _is_collider(model: mujoco.MjModel, geom: Any) -> bool:
    return bool(geom.contype[0] or geom.conaffinity[0] or geom.id in model.pair_geom1 or geom.id in model.pair_geom2)


def _convert_geom(model: mujoco.MjModel, geom: Any) -> Shape:
    mesh = None
    if geom.type[0] == mujoco.mjtGeom.mjGEOM_MESH.value:
        source = model.mesh(geom.dataid[0])
        vertices = model.mesh_vert[source.vertadr[0] :][: source.vertnum[0]]
        mesh = MeshData(vertices.astype(float), model.mesh_face[source.faceadr[0] :][: source.facenum[0]].copy())
    rgba = geom.rgba if geom.matid[0] < 0 else model.mat_rgba[geom.matid[0]]
    return convert_geom(geom.type[0], geom.size, get_pose(geom), rgba, mesh)


def _convert_joint(model: mujoco.MjModel, joint_id: int) -> Joint:
    dof = model.jnt_dofadr[joint_id]
    lower, upper = model.jnt_range[joint_id].tolist() if model.jnt_limited[joint_id] else (-math.inf, math.inf)
    joint = Joint(
        _get_joint_name(model, joint_id),
        g.vec(model.jnt_axis[joint_id]),
        effort=_compute_effort_limit(model, joint_id),
        speed=math.inf,
        lower=lower,
        upper=upper,
        is_prismatic=bool(model.jnt_type[joint_id] == mujoco.mjtJoint.mjJNT_SLIDE.value),
        armature=float(model.dof_armature[dof]),
        damping=float(model.dof_damping[dof]),
        friction=float(model.dof_frictionloss[dof]),
    )
    for index in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value) & (model.eq_obj1id == joint_id)):
        if (leader := model.eq_obj2id[index]) >= 0:
            offset, multiplier = model.eq_data[index, :2].tolist()
            joint = replace(joint, mimic_joint=_get_joint_name(model, leader), mimic_coefficients=(offset, multiplier))
    return joint


def _get_joint_name(model: mujoco.MjModel, joint_id: int) -> str:
    return model.joint(joint_id).name or f"joint_{joint_id}"


def _compute_effort_limit(model: mujoco.MjModel, joint_id: int) -> float:
    """Return the lowest limit that the joint or its actuator sets."""
    limits = [np.abs(model.jnt_actfrcrange[joint_id]).max() if model.jnt_actfrclimited[joint_id] else math.inf]
    is_joint_actuator = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT.value
    for index in np.flatnonzero(is_joint_actuator & (model.actuator_trnid[:, 0] == joint_id)):
        actuator = model.actuator(index)
        if actuator.forcelimited[0]:
            limits.append(np.abs(actuator.gear[0] * actuator.forcerange).max())
        if actuator.ctrllimited[0] and actuator.biastype[0] == mujoco.mjtBias.mjBIAS_NONE.value:
            limits.append(np.abs(actuator.gear[0] * actuator.gainprm[0] * actuator.ctrlrange).max())
    return float(min(limits))
