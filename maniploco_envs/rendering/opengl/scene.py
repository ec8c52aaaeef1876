"""A MuJoCo model that is only drawn. Its geoms are placed directly, so it needs no bodies or joints."""

from typing import Any

import mujoco
import numpy as np

from ..antialiasing import choose_supersampling, downsample_image
from ..style import GROUND_TINT, SKY_COLOUR, TILE_COLOURS
from .messages import FrameRequest, SceneDescription, Triangles

GROUND = 0  # the index of its geom and of its mesh
SAMPLE_COUNT = 4  # of multisampling, in frames too large to supersample
TEXTURE_SIZE = 512
FAR_PLANE = 120.0  # m
LIGHT_DISTANCE = 10.0  # m


class OpenGLScene:
    """It has an OpenGL context of its own, because MuJoCo sets the fog once for each context."""

    def __init__(self, description: SceneDescription) -> None:
        self._description = description
        self._model = model = _build_spec(description).compile()
        geoms = description.geoms
        for mesh_id, triangles in enumerate(geom.triangles for geom in geoms if geom.triangles):
            self._write_mesh(GROUND + 1 + mesh_id, triangles)
        self._write_ground(description.ground)
        self._groups = np.array([geom.group for geom in geoms], int)
        self._transforms = np.reshape([geom.transform for geom in geoms], (-1, 4, 4))
        self._data = mujoco.MjData(model)
        self._data.geom_xpos[GROUND], self._data.geom_xmat[GROUND] = 0.0, np.eye(3).ravel()
        self._scene = mujoco.MjvScene(model, model.ngeom)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_FOG] = True
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self._gl_context = create_gl_context()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)

    def render_frame(self, request: FrameRequest) -> np.ndarray:
        model, data, scene, context = self._model, self._data, self._scene, self._context
        width, height = self._description.width, self._description.height
        self._gl_context.make_current()
        if request.ground:
            self._write_ground(request.ground)
            mujoco.mjr_uploadMesh(model, context, GROUND)
        transforms = request.group_transforms[self._groups] @ self._transforms
        data.geom_xpos[GROUND + 1 :] = transforms[:, :3, 3]
        data.geom_xmat[GROUND + 1 :] = transforms[:, :3, :3].reshape(-1, 9)
        data.light_xdir[0] = np.negative(request.light_direction)
        data.light_xpos[0] = request.focus - LIGHT_DISTANCE * data.light_xdir[0]
        mujoco.mjv_updateScene(
            model, data, mujoco.MjvOption(), None, mujoco.MjvCamera(), mujoco.mjtCatBit.mjCAT_ALL, scene
        )
        _, down, forward, position = request.camera_transform[:3].T
        half_height = request.near * height / 2 / request.focal_length
        for camera in scene.camera:
            camera.pos, camera.forward, camera.up = position, forward, -down
            camera.frustum_near, camera.frustum_far = request.near, FAR_PLANE
            camera.frustum_bottom, camera.frustum_top = -half_height, half_height
        scene.lights[0].pos, scene.lights[0].dir = position, forward  # the headlight
        scene.geoms[GROUND].category = mujoco.mjtCatBit.mjCAT_DECOR  # which casts no shadow, and so none on itself

        viewport = mujoco.MjrRect(0, 0, model.vis.global_.offwidth, model.vis.global_.offheight)
        frame = np.empty((viewport.height, viewport.width, 3), np.uint8)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        mujoco.mjr_render(viewport, scene, context)
        mujoco.mjr_readPixels(frame, None, viewport, context)
        return np.ascontiguousarray(downsample_image(frame[::-1], viewport.width // width))

    def close(self) -> None:
        self._gl_context.make_current()
        self._context.free()
        self._gl_context.free()

    def _write_mesh(self, mesh_id: int, triangles: Triangles) -> None:
        model, count = self._model, len(triangles.vertices)
        model.mesh_vert[model.mesh_vertadr[mesh_id] :][:count] = triangles.vertices
        model.mesh_normal[model.mesh_normaladr[mesh_id] :][:count] = triangles.normals

    def _write_ground(self, ground: Triangles) -> None:
        self._write_mesh(GROUND, ground)
        self._model.mesh_texcoord[: len(ground.vertices)] = ground.vertices[:, :2] / (2 * self._description.tile_size)


def create_gl_context() -> Any:
    """Return a current context. Its size is irrelevant, since frames go to an offscreen buffer."""
    context = mujoco.GLContext(1, 1)
    context.make_current()
    return context


def _build_spec(description: SceneDescription) -> mujoco.MjSpec:
    spec = mujoco.MjSpec()
    spec.default.geom.contype = spec.default.geom.conaffinity = 0
    spec.stat.extent = 1.0  # the unit of the distances in `visual.map`
    visual, factor = spec.visual, choose_supersampling(description.width, description.height)
    visual.global_.offwidth, visual.global_.offheight = factor * description.width, factor * description.height
    visual.quality.offsamples = SAMPLE_COUNT if factor == 1 else 0
    visual.quality.shadowsize = 2048 if description.height < 720 else 4096
    visual.quality.numslices, visual.quality.numstacks, visual.quality.numquads = 24, 8, 1
    visual.map.shadowclip = description.shadow_radius
    visual.map.fogstart, visual.map.fogend = description.fog_range
    sky_colour = np.add(SKY_COLOUR, 0.25) / 255  # a texture's colour is truncated to bytes
    visual.rgba.fog = (*sky_colour, 1.0)
    visual.headlight.ambient, visual.headlight.diffuse, visual.headlight.specular = np.outer((0.5, 0.3, 0.1), (1, 1, 1))
    spec.worldbody.add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, diffuse=[0.46] * 3, specular=[0.3] * 3)

    spec.add_texture(
        name="sky",
        type=mujoco.mjtTexture.mjTEXTURE_SKYBOX,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_FLAT,
        rgb1=sky_colour,
        rgb2=sky_colour,
        width=4,
        height=4,
    )
    spec.add_texture(
        name="tiles",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=np.multiply(TILE_COLOURS[0][:3], GROUND_TINT),
        rgb2=np.multiply(TILE_COLOURS[1][:3], GROUND_TINT),
        width=TEXTURE_SIZE,
        height=TEXTURE_SIZE,
    )
    spec.add_material(name="ground", specular=0.0).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "tiles"
    spec.add_material(name="solid", specular=0.5, shininess=0.3, rgba=spec.default.geom.rgba)
    texture_coordinates = np.zeros(2 * len(description.ground.vertices))
    ground = _add_mesh(spec, description.ground, usertexcoord=texture_coordinates)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=ground, material="ground")
    for geom in description.geoms:
        spec.worldbody.add_geom(
            type=getattr(mujoco.mjtGeom, f"mjGEOM_{geom.kind.upper()}"),
            rgba=(*geom.colour, 1.0),
            material="solid",
            **({"meshname": _add_mesh(spec, geom.triangles)} if geom.triangles else {"size": geom.half_sizes}),
        )
    return spec


def _add_mesh(spec: mujoco.MjSpec, triangles: Triangles, **attributes: Any) -> str:
    """Add a mesh with the right faces and placeholder vertices, and return its name.

    The compiler would move the real vertices to their principal axes, and refuses meshes that are flat or tiny.
    """
    placeholders = np.random.default_rng(0).uniform(size=3 * max(4, len(triangles.vertices)))
    return spec.add_mesh(
        name=str(len(spec.meshes)),
        uservert=placeholders,
        usernormal=placeholders,
        userface=triangles.faces.ravel(),
        inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
        **attributes,
    ).name
