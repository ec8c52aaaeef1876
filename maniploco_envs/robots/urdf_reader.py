"""Reads a URDF through MuJoCo's parser, and adds the joint limits that the parser discards."""

import graphlib
import itertools
import math
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from ..math import geometry as g
from .geoms import convert_geom, get_pose
from .mesh import MeshFile
from .model import MASSLESS, Inertia, Joint, Link, Shape

WORLD_LINK = "world"
RENAMED_WORLD_LINK = "world "  # MuJoCo would merge a link named `world` into its own world body
SINGLE_TAGS = ("inertial", "origin", "axis", "limit", "dynamics")
NUMERIC_TAGS = ("origin", "mass", "inertia", "axis", "limit", "dynamics", "box", "sphere", "cylinder")


def read_urdf(robot: Element, path: Path) -> list[Link]:
    """Return the links of the element <robot>, which was read from `path`."""
    joint_elements = {element.get("name", ""): element for element in robot.findall("joint")}
    _check_tree(robot)
    spec = _parse_spec(robot)
    meshes = {mesh.name: MeshFile(resolve_mesh_path(mesh.file, path), g.vec(mesh.scale)) for mesh in spec.meshes}
    couplings = {equality.name1: equality for equality in spec.equalities}
    links = []
    for body in spec.bodies[1:]:
        joints = [joint for joint in body.joints if joint.name in joint_elements]  # not a planar joint's parts
        joint = next((each for each in joints if each.type != mujoco.mjtJoint.mjJNT_FREE), None)
        link = Link(
            _restore_name(body.name),
            _convert_inertia(body),
            None if body.parent.name == WORLD_LINK else _restore_name(body.parent.name),
            joint=joint and _convert_joint(joint, joint_elements[joint.name], couplings.get(joint.name)),
            colliders=_convert_geoms(body, meshes, is_collider=True),
            visuals=_convert_geoms(body, meshes, is_collider=False),
        )
        links.append(link.with_pose(get_pose(body)))
    return links


def resolve_mesh_path(uri: str, urdf_path: Path) -> Path:
    """Return the file of `uri`: a path, or a `package://` or `$(find ...)` reference. It may not exist.

    A package is searched in every directory above the URDF, and then in ROS's search paths. A directory above the URDF
    may also be the package under another name.
    """
    uri = re.sub(r"^(file://)?\$\(find ([^)]*)\)", r"package://\2", uri.replace("\\", "/")).removeprefix("file://")
    is_package = uri.startswith(("package://", "model://"))
    relative_path = Path(uri.partition("://")[2] if is_package else uri)
    directories = urdf_path.resolve().parents
    candidates = [directory / relative_path for directory in directories[: None if is_package else 2]]
    if is_package:
        roots = os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep)
        roots += [f"{prefix}/share" for prefix in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep) if prefix]
        candidates += [Path(root, relative_path) for root in roots if root]
        candidates += [directory.joinpath(*relative_path.parts[1:]) for directory in directories[:3]]
    return next((candidate for candidate in candidates if candidate.is_file()), Path(uri))


def _check_tree(robot: Element) -> None:
    sorter: graphlib.TopologicalSorter = graphlib.TopologicalSorter()
    for joint in robot.findall("joint"):
        for child, parent in itertools.product(joint.findall("child"), joint.findall("parent")):
            sorter.add(child.get("link"), parent.get("link"))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"the links {error.args[1][1:]} form a loop") from None


def _restore_name(name: str) -> str:
    return WORLD_LINK if name == RENAMED_WORLD_LINK else name


def _parse_spec(robot: Element) -> mujoco.MjSpec:
    """Parse the standard elements of `robot`, with one a line, so that an error's line identifies its element."""
    elements = [element for element in robot if element.tag in ("material", "link", "joint")]
    for element in elements:
        _prepare_element(element)
    lines = [re.sub(r"\s*\n\s*", " ", ElementTree.tostring(element, "unicode")) for element in elements]
    header = '<robot name="robot"><mujoco><compiler discardvisual="false" strippath="false"/></mujoco>'
    try:
        return mujoco.MjSpec.from_string("\n".join([header, *lines, "</robot>"]))
    except ValueError as error:
        message = " ".join(str(error).removeprefix("XML Error: ").split())
        if (match := re.search(r",? line (\d+)", message)) and 0 <= (index := int(match[1]) - 2) < len(elements):
            message = f"the {elements[index].tag} {elements[index].get('name')!r}: {message.replace(match[0], '')}"
        raise ValueError(message) from None


def _prepare_element(element: Element) -> None:
    """Remove what ROS's parser ignores and MuJoCo's rejects."""
    for tag in SINGLE_TAGS:
        for repeated in element.findall(tag)[1:]:
            element.remove(repeated)
            warnings.warn(f"the {element.tag} {element.get('name')!r} repeats <{tag}>; the first is used", stacklevel=1)
    for child in element.iter():
        for extension in [each for each in child if ":" in each.tag]:
            child.remove(extension)
        if child.tag in ("visual", "collision"):
            child.attrib.pop("name", None)  # MuJoCo needs unique names, and URDF does not
        for key, value in child.items():
            if value == WORLD_LINK and (key == "link" or (child.tag, key) == ("link", "name")):
                child.set(key, RENAMED_WORLD_LINK)
            if child.tag in NUMERIC_TAGS and "nan" in value.lower():  # MuJoCo takes NaN for an omitted value
                raise ValueError(f"the {element.tag} {element.get('name')!r} has <{child.tag} {key}={value!r}>")


def _convert_inertia(body: Any) -> Inertia:
    if not body.explicitinertial:
        return MASSLESS
    moments = np.nan_to_num(body.fullinertia)  # NaN if all are zero
    inertia = Inertia.from_moments(body.mass, g.ZERO, g.vec(moments), g.vec(moments[3:]))
    return inertia.transform((g.vec(np.nan_to_num(body.ipos)), g.quat(body.iquat)))


def _convert_joint(joint: Any, element: Element, coupling: Any) -> Joint:
    attributes = {key: value for limit in element.findall("limit") for key, value in limit.items()}
    try:
        limits = {key: float(attributes[key]) for key in attributes.keys() & {"lower", "upper", "effort", "velocity"}}
    except ValueError as error:
        raise ValueError(f"the limit of the joint {joint.name!r}: {error}") from None
    is_limited = element.get("type") != "continuous" and not limits.keys().isdisjoint(("lower", "upper"))
    length = g.norm(g.vec(joint.axis))
    return Joint(
        joint.name,
        g.scale(g.vec(joint.axis), 1 / length if length else 0.0),
        effort=limits.get("effort", math.inf),
        speed=limits.get("velocity", math.inf),
        lower=limits.get("lower", 0.0) if is_limited else -math.inf,
        upper=limits.get("upper", 0.0) if is_limited else math.inf,
        is_prismatic=joint.type == mujoco.mjtJoint.mjJNT_SLIDE,
        damping=float(joint.damping[0]),
        friction=joint.frictionloss,
        mimic_joint=coupling and coupling.name2,
        mimic_coefficients=tuple(coupling.data[:2].tolist()) if coupling else (0.0, 1.0),
    )


def _convert_geoms(body: Any, meshes: Mapping[str, MeshFile], is_collider: bool) -> tuple[Shape, ...]:
    return tuple(
        convert_geom(geom.type, geom.size, get_pose(geom), geom.rgba, meshes.get(geom.meshname))
        for geom in body.geoms
        if bool(geom.contype) == is_collider
    )
