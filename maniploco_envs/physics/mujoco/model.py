"""Builds a Scene as a MuJoCo model."""

import itertools
import math
from typing import Any

import mujoco
import numpy as np

from ...robots.model import GRAVITY, Link, Shape
from ..scene import GROUND, Prop, Scene
from .ground import add_ground_geoms

# Much stiffer than MuJoCo's default, in which a light foot under a heavy trunk sinks by a centimetre.
IMPEDANCE = (0.97, 0.99, 0.001, 0.5, 2.0)
FORCE_DATA = 1 << int(mujoco.mjtConDataField.mjCONDATA_FORCE)
NET_FORCE = 3


def build_model(scene: Scene, variants: tuple[int, ...]) -> tuple[mujoco.MjModel, np.ndarray]:
    """Return the model with each prop's variant from `variants`, and the contact index of each force sensor."""
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.compiler.fusestatic = True
    spec.option.timestep = 1 / scene.physics_rate
    spec.option.gravity = (0.0, 0.0, -GRAVITY)
    # Unlike implicitfast, this keeps stiff contacts and stiff motors stable together at 100 Hz.
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_DISCRETE
    spec.option.tolerance = 1e-5
    if scene.grasping:
        spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        spec.option.impratio = 10
    spec.default.geom.contype = spec.default.geom.conaffinity = 0

    ground_geom_count = add_ground_geoms(spec, scene.terrain)
    parts: dict[str, Link] = {}
    bodies: dict[str | None, Any] = {None: spec.worldbody}
    for link in scene.robot.links:
        parts[link.name] = link
        bodies[link.name] = body = _add_body(spec, bodies[link.parent], link.name, link)
        if link.parent is None:
            body.add_freejoint()
        if link.joint:
            _add_motor(spec, body, link, scene)
    for prop, variant in zip(scene.props, variants, strict=True):
        parts[prop.name] = prop.variants[variant]
        _add_prop(spec, prop, parts[prop.name], scene)
    sensor_contacts = _add_contacts(spec, scene, parts, ground_geom_count)
    return spec.compile(), sensor_contacts


def find_ground_pairs(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask of the contact pairs that have one of the ground's geoms."""
    return (model.geom_bodyid[model.pair_geom1] == 0) | (model.geom_bodyid[model.pair_geom2] == 0)


def compute_numerical_damping(kp: Any, scene: Scene) -> Any:
    """Return the damping that the implicit step adds to kd. Uncompensated, a gait is 10% slower than in PyBullet."""
    return kp / scene.physics_rate


def _get_half_sizes(shape: Shape) -> tuple[float, ...]:
    return tuple(extent / 2 for extent in shape.size) if shape.kind == "box" else (shape.radius, shape.length / 2, 0.0)


def _add_body(spec: mujoco.MjSpec, parent: mujoco.MjsBody, name: str, link: Link) -> mujoco.MjsBody:
    moments, axes = link.inertia.principal
    body = parent.add_body(name=name, pos=link.pos, quat=link.quat, explicitinertial=True)
    body.mass, body.ipos, body.inertia, body.iquat = float(link.inertia.mass), link.inertia.com, moments, axes
    for index, shape in enumerate(link.colliders):
        geom = body.add_geom(
            name=f"{name}/{index}",
            type=getattr(mujoco.mjtGeom, f"mjGEOM_{shape.kind.upper()}"),
            size=_get_half_sizes(shape),
            pos=shape.pos,
            quat=shape.quat,
        )
        if shape.mesh:
            vertices = np.concatenate([part.vertices for part in shape.mesh.load_parts()])
            geom.meshname = spec.add_mesh(name=geom.name, uservert=vertices.ravel()).name
    return body


def _add_prop(spec: mujoco.MjSpec, prop: Prop, link: Link, scene: Scene) -> None:
    """Add a prop. A fixed prop is attached to a mocap body, whose pose is set at each reset."""
    if not prop.fixed:
        _add_body(spec, spec.worldbody, prop.name, link).add_freejoint(name=prop.name)
        return
    body = _add_body(spec, spec.worldbody.add_body(name=f"{prop.name}/mount", mocap=True), prop.name, link)
    if prop.spring:
        joint = body.add_joint(name=prop.name, type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(1, 0, 0))
        joint.range, joint.solimp_limit = (0, prop.spring.travel), IMPEDANCE
        joint.solref_limit = (2 / scene.physics_rate, 1.0)
        joint.stiffness[0], joint.springref = (
            prop.spring.force,
            -1.0,
        )  # the large preload keeps the force nearly constant


def _add_motor(spec: mujoco.MjSpec, body: mujoco.MjsBody, link: Link, scene: Scene) -> None:
    joint = link.joint
    assert joint is not None
    stiff_solref = (2 / scene.physics_rate, 1.0)
    kind = mujoco.mjtJoint.mjJNT_SLIDE if joint.is_prismatic else mujoco.mjtJoint.mjJNT_HINGE
    spec_joint = body.add_joint(name=joint.name, type=kind, axis=joint.axis, armature=joint.armature)
    spec_joint.damping[0], spec_joint.frictionloss = joint.damping, joint.friction
    if math.isfinite(joint.lower):
        spec_joint.range, spec_joint.solref_limit, spec_joint.solimp_limit = (
            (joint.lower, joint.upper),
            stiff_solref,
            IMPEDANCE,
        )
    motor = spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    motor.biastype = mujoco.mjtBias.mjBIAS_AFFINE
    motor.gainprm[0] = joint.kp or joint.kd
    motor.biasprm[:3] = (0.0, -joint.kp, min(0.0, compute_numerical_damping(joint.kp, scene) - joint.kd))
    if math.isfinite(joint.effort):
        motor.forcerange = (-joint.effort, joint.effort)
    if joint.mimic_joint:
        gear = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=joint.name, name2=joint.mimic_joint)
        gear.data[:5], gear.solref, gear.solimp = (0, 1, 0, 0, 0), stiff_solref, IMPEDANCE


def _list_sensed_objects(part: str, geoms: list[str], scene: Scene) -> list[tuple[mujoco.mjtObj, str]]:
    """Return the whole body, which costs one sensor, or else each geom.

    A body's net force is wrong for a grasp, whose forces cancel, and for a link that is fused with a fixed one.
    """
    if part == GROUND and len(geoms) > 1:
        return [(mujoco.mjtObj.mjOBJ_BODY, "world")]
    links = scene.robot.links
    fused_names = {name for link in links[1:] if link.joint is None for name in (link.name, link.parent)}
    if len(geoms) > 1 and part in scene.robot.link_index and part not in fused_names and not scene.grasping:
        return [(mujoco.mjtObj.mjOBJ_BODY, part)]
    return [(mujoco.mjtObj.mjOBJ_GEOM, name) for name in geoms]


def _add_contacts(spec: mujoco.MjSpec, scene: Scene, parts: dict[str, Link], ground_geom_count: int) -> np.ndarray:
    sensor_contacts = []
    for names, contact in scene.pairs.items():
        links = [parts[name] for name in names if name != GROUND]
        friction = math.prod(link.friction for link in links)
        # A capsule's first friction direction is its axis.
        lateral_friction = (
            friction * min(link.lateral_friction_ratio for link in links) if GROUND in names else friction
        )
        spin, roll = max(link.spin_friction for link in links), max(link.roll_friction for link in links)
        first, second = (
            [f"{name}/{i}" for i in range(ground_geom_count if name == GROUND else len(parts[name].colliders))]
            for name in names
        )
        for a, b in ((a, b) for a in first for b in second):
            spec.add_pair(
                geomname1=a,
                geomname2=b,
                condim=6 if roll else 4 if spin else 3,
                friction=(lateral_friction, friction, spin, roll, roll),
                solref=(2 / scene.physics_rate, 1.0),
                solimp=IMPEDANCE,
            )
        if contact is not None:
            sides = map(_list_sensed_objects, names, (first, second), (scene, scene))
            for (object_type, a), (reference_type, b) in itertools.product(*sides):
                spec.add_sensor(
                    type=mujoco.mjtSensor.mjSENS_CONTACT,
                    objtype=object_type,
                    objname=a,
                    reftype=reference_type,
                    refname=b,
                    intprm=(FORCE_DATA, NET_FORCE, 1),
                )
                sensor_contacts.append(contact)
    return np.array(sensor_contacts, dtype=int)
