"""Builds a Scene in one PyBullet client."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ...math import geometry as g
from ...math.compiled import Record
from ...robots.model import GRAVITY, Inertia, Link, Shape
from ..pd_stability import add_rotor_inertia
from ..scene import GROUND, Scene, Spring
from .client import get_geom_type, get_half_extents, pb, xyzw
from .ground import Ground, create_ground

MIN_CYLINDER_ROLL_FRICTION = 1e-4  # m; with none, an upright cylinder can rock on its rim forever
ROBOT = 0
"""The robot's body id. The props follow it, and the ground comes last."""


class MassProperties(NamedTuple):
    mass: float
    com: Sequence[float]
    moments: Sequence[float]
    axes: Sequence[float]


def _get_mass_properties(inertia: Inertia) -> MassProperties:
    moments, axes = inertia.principal
    return MassProperties(float(inertia.mass), inertia.com.tolist(), moments.tolist(), xyzw(axes.tolist()))


class BulletModel:
    """The model data that all environments share."""

    def __init__(self, scene: Scene) -> None:
        self.scene, links = scene, scene.robot.links
        self.joint_ids = [index - 1 for index, link in enumerate(links) if link.joint]
        self.parts = {link.name: (ROBOT, index - 1) for index, link in enumerate(links)}
        self.parts |= {prop.name: (index + 1, 0 if prop.spring else -1) for index, prop in enumerate(scene.props)}
        self.parts[GROUND] = (len(scene.props) + 1, -1)
        self._masses = [
            _get_mass_properties(add_rotor_inertia(link.inertia, link, scene.physics_rate)) for link in links
        ]
        self._mesh_files: dict[Shape, str] = {}

        partners = defaultdict(set)
        for a, b in scene.pairs:
            partners[a].add(b)
            partners[b].add(a)
        # Parts with the same partners share one of the 31 filter bits.
        partner_sets = list(dict.fromkeys(frozenset(others) for others in partners.values()))
        bits = {name: 1 << partner_sets.index(frozenset(others)) for name, others in partners.items()}
        self._filters = {name: (bits[name], sum({bits[other] for other in partners[name]})) for name in partners}

    def connect_client(self) -> int:
        """Return a new client. Its renderer would triangulate every collider at each reset, so it is unloaded."""
        client = pb.connect(pb.DIRECT)
        if not self.scene.terrain.fields:  # PyBullet crashes if it replaces a height field's data with no renderer
            pb.unloadPlugin(pb.loadPlugin("tinyRendererPlugin", physicsClientId=client), client)
        return client

    def list_body_links(self, name: str) -> list[tuple[int, int]]:
        """Return each (body id, link index) that the part `name` can have. The ground may be several boxes."""
        body, link_index = self.parts[name]
        return [(body + index, link_index) for index in range(max(1, self.scene.terrain.box_count * (name == GROUND)))]

    def build(self, client: int, setup: Record) -> Ground:
        """Rebuild `client` from `setup` with `resetSimulation`, because PyBullet's caches survive a partial reset."""
        scene = self.scene
        pb.resetSimulation(physicsClientId=client)
        pb.setGravity(0, 0, -GRAVITY, physicsClientId=client)
        pb.setPhysicsEngineParameter(
            fixedTimeStep=1 / scene.physics_rate,
            deterministicOverlappingPairs=1,
            # Few iterations let fingers sink into light objects; the threshold ends the easy steps early.
            numSolverIterations=50,
            solverResidualThreshold=1e-5,
            **({"contactERP": 0.3} if scene.grasping else {}),
            # With the cone, a wheel's two frictions are coupled at some headings.
            enableConeFriction=all(link.lateral_friction_ratio == 1 for link in scene.robot.links),
            physicsClientId=client,
        )
        self._add_robot(client, setup)
        for prop, variant, pose in zip(scene.props, setup["prop_variant"], setup["prop_pose"].tolist(), strict=True):
            link = prop.variants[variant]
            mass = (
                _get_mass_properties(link.inertia)._replace(mass=0.0)
                if prop.fixed and not prop.spring
                else _get_mass_properties(link.inertia)
            )
            shape = self._create_collision_shape(client, prop.name, link)
            if prop.spring:
                _add_spring_prop(client, shape, mass.mass, pose, prop.spring)
            else:
                pb.createMultiBody(mass.mass, shape, -1, pose[:3], xyzw(pose[3:]), physicsClientId=client)
            self._set_dynamics(client, prop.name, link, mass)
        ground = create_ground(client, scene.terrain, setup)
        for name, (group, mask) in self._filters.items():
            for body, link_index in [(body, -1) for body in ground.bodies] if name == GROUND else [self.parts[name]]:
                pb.setCollisionFilterGroupMask(body, link_index, group, mask, physicsClientId=client)
        return ground

    def _create_collision_shape(self, client: int, name: str, link: Link) -> int:
        shapes = link.colliders
        if name not in self._filters:
            return -1
        if len(shapes) == 1 and shapes[0].mesh is None:  # an array of one would be a slower, nested compound
            (shape,) = shapes
            return pb.createCollisionShape(
                get_geom_type(shape),
                radius=shape.radius,
                halfExtents=get_half_extents(shape),
                height=shape.length,
                collisionFramePosition=shape.pos,
                collisionFrameOrientation=xyzw(shape.quat),
                physicsClientId=client,
            )
        return pb.createCollisionShapeArray(
            [get_geom_type(shape) for shape in shapes],
            radii=[shape.radius for shape in shapes],
            halfExtents=[get_half_extents(shape) for shape in shapes],
            lengths=[shape.length for shape in shapes],
            fileNames=[self._get_mesh_file(shape) for shape in shapes],
            meshScales=[(1, 1, 1)] * len(shapes),
            collisionFramePositions=[shape.pos for shape in shapes],
            collisionFrameOrientations=[xyzw(shape.quat) for shape in shapes],
            physicsClientId=client,
        )

    @cached_property
    def _mesh_directory(self) -> tempfile.TemporaryDirectory:
        return tempfile.TemporaryDirectory(prefix="maniploco-")

    def _get_mesh_file(self, shape: Shape) -> str:
        """Return an OBJ file of the shape's mesh, because PyBullet builds compound shapes only from files."""
        if shape.mesh is not None and shape not in self._mesh_files:
            from trimesh import Trimesh  # slow to import

            (part,) = shape.mesh.load_parts()
            self._mesh_files[shape] = str(Path(self._mesh_directory.name, f"{len(self._mesh_files)}.obj"))
            Trimesh(part.vertices, part.faces, process=False).export(self._mesh_files[shape])
        return self._mesh_files.get(shape, "")

    def close(self) -> None:
        if self._mesh_files:
            self._mesh_directory.cleanup()

    def _add_robot(self, client: int, setup: Record) -> None:
        robot, masses = self.scene.robot, list(self._masses)
        for index, name in enumerate(self.scene.varied_links):
            mass, com, moments, axes = (setup[f"link_{key}"][index].tolist() for key in MassProperties._fields)
            masses[robot.link_index[name]] = MassProperties(mass, com, moments, xyzw(axes))
            link = robot.links[robot.link_index[name]]
            if link.joint and (link.joint.armature or link.joint.damping):
                inertia = Inertia.from_moments(mass, g.ZERO, moments).transform((tuple(com), tuple(axes)))
                inertia = add_rotor_inertia(inertia, link, self.scene.physics_rate)
                masses[robot.link_index[name]] = _get_mass_properties(inertia)
        shapes = [self._create_collision_shape(client, link.name, link) for link in robot.links]
        child_links = robot.links[1:]
        pb.createMultiBody(
            baseMass=masses[0].mass,
            baseCollisionShapeIndex=shapes[0],
            basePosition=setup["base_pos"].tolist(),
            baseOrientation=xyzw(setup["base_quat"].tolist()),
            baseInertialFramePosition=masses[0].com,
            baseInertialFrameOrientation=masses[0].axes,
            linkMasses=[mass.mass for mass in masses[1:]],
            linkCollisionShapeIndices=shapes[1:],
            linkVisualShapeIndices=[-1] * len(child_links),
            linkPositions=[link.pos for link in child_links],
            linkOrientations=[xyzw(link.quat) for link in child_links],
            linkInertialFramePositions=[mass.com for mass in masses[1:]],
            linkInertialFrameOrientations=[mass.axes for mass in masses[1:]],
            linkParentIndices=[robot.link_index[str(link.parent)] for link in child_links],
            linkJointTypes=[_get_joint_type(link) for link in child_links],
            linkJointAxis=[link.joint.axis if link.joint else g.ZERO for link in child_links],
            flags=pb.URDF_USE_SELF_COLLISION,
            physicsClientId=client,
        )
        for link, mass in zip(robot.links, masses, strict=True):
            self._set_dynamics(client, link.name, link, mass)
        angles = setup["joint_pos"][:, None].tolist()
        pb.resetJointStatesMultiDof(ROBOT, self.joint_ids, angles, physicsClientId=client)
        # Every joint starts with a braking motor, which serves as its dry friction.
        frictions = [joint.friction for joint in robot.joints]
        pb.setJointMotorControlArray(
            ROBOT, self.joint_ids, pb.VELOCITY_CONTROL, forces=frictions, physicsClientId=client
        )
        joint_ids_by_name = dict(zip((joint.name for joint in robot.joints), self.joint_ids, strict=True))
        for joint in robot.joints:
            if joint.mimic_joint:
                ends = (ROBOT, joint_ids_by_name[joint.mimic_joint], ROBOT, joint_ids_by_name[joint.name])
                gear = pb.createConstraint(*ends, pb.JOINT_GEAR, joint.axis, g.ZERO, g.ZERO, physicsClientId=client)
                pb.changeConstraint(gear, gearRatio=-1, erp=0.5, maxForce=100 * joint.effort, physicsClientId=client)

    def _set_dynamics(self, client: int, name: str, link: Link, mass: MassProperties) -> None:
        body, index = self.parts[name]
        dynamics_options: dict[str, Any] = {}
        if link.joint and math.isfinite(link.joint.lower):
            dynamics_options |= {"jointLowerLimit": link.joint.lower, "jointUpperLimit": link.joint.upper}
        if link.joint and link.lateral_friction_ratio != 1:
            dynamics_options["anisotropicFriction"] = [
                link.lateral_friction_ratio if along else 1.0 for along in link.joint.axis
            ]
        if link.joint and link.joint.damping:
            dynamics_options["jointDamping"] = link.joint.damping
        if link.spin_friction:
            dynamics_options |= {"spinningFriction": link.spin_friction, "frictionAnchor": 1}
        is_cylindrical_prop = body != ROBOT and any(shape.kind == "cylinder" for shape in link.colliders)
        if roll_friction := link.roll_friction or MIN_CYLINDER_ROLL_FRICTION * is_cylindrical_prop:
            dynamics_options["rollingFriction"] = roll_friction
        if mass.mass:
            dynamics_options["localInertiaDiagonal"] = mass.moments
        pb.changeDynamics(body, index, lateralFriction=link.friction, physicsClientId=client, **dynamics_options)
        if index < 0:  # a call of its own, because naming a damping redirects the whole call to the base
            pb.changeDynamics(body, index, linearDamping=0, angularDamping=0, physicsClientId=client)


def _add_spring_prop(client: int, shape: int, mass: float, pose: list[float], spring: Spring) -> None:
    """Add a sliding link on a fixed base. A position motor at its force limit models the spring."""
    zero, identity = [g.ZERO], [xyzw(g.IDENTITY)]
    body = pb.createMultiBody(
        *(0, -1, -1, pose[:3], xyzw(pose[3:]), g.ZERO, *identity),
        *([mass], [shape], [-1], zero, identity, zero, identity, [0], [pb.JOINT_PRISMATIC], [(1, 0, 0)]),
        physicsClientId=client,
    )
    pb.changeDynamics(body, 0, jointLowerLimit=0, jointUpperLimit=spring.travel, physicsClientId=client)
    pb.setJointMotorControl2(
        body, 0, pb.POSITION_CONTROL, 0, force=spring.force, positionGain=1, physicsClientId=client
    )


def _get_joint_type(link: Link) -> int:
    if link.joint is None:
        return pb.JOINT_FIXED
    return pb.JOINT_PRISMATIC if link.joint.is_prismatic else pb.JOINT_REVOLUTE
