"""Frames on each back end: size, camera, shadows, meshes, and recovery from a faulty OpenGL driver."""

import ctypes.util
import os
import signal
from dataclasses import replace

import gymnasium as gym
import numpy as np
import psutil
import pytest
import trimesh
from PIL import Image

from maniploco_envs.rendering import surfaces
from maniploco_envs.rendering.opengl import process
from maniploco_envs.rendering.style import SKY_COLOUR
from maniploco_envs.robots.camera import Camera, compute_camera_quat
from maniploco_envs.robots.mesh import MeshData, MeshFile
from maniploco_envs.robots.model import Shape, box

LEGGED = "maniploco/WholeBodyTracking-v1"
HUSKY = "maniploco/HuskyPick-v0"
SMALL_FRAMES = {"render_mode": "rgb_array", "width": 161, "height": 121}
MAGENTA = (1.0, 0.0, 1.0)
needs_egl = pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="needs EGL")


@pytest.fixture(autouse=True)
def automatic_backend(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(process, "_start_errors", {})


@pytest.fixture(scope="module", params=[pytest.param("egl", marks=needs_egl), "software"])
def running_backend(request):
    """Keep one rendering process for all the tests of a back end."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MUJOCO_GL", request.param.replace("software", "off"))
        running = process.acquire_process()
    yield request.param
    del running


@pytest.fixture
def render_shapes(make, running_backend, automatic_backend, monkeypatch):
    """Return a function that renders the legged task with `shapes`, fixed in the world, in place of its marker."""
    monkeypatch.setenv("MUJOCO_GL", running_backend.replace("software", "off"))

    def render_shapes(*shapes, **kwargs):
        env = make(LEGGED, **SMALL_FRAMES | kwargs).unwrapped
        env.batch.task.markers = (shapes,)
        env.batch.task.get_marker_poses = lambda *_: [((0.0, 0.0, 0.0), (1.0, 0.0, 0.0, 0.0))]
        env.reset(seed=0)
        frame = env.render()
        assert env.display.backend == running_backend
        return frame.astype(int)

    return render_shapes


@pytest.fixture
def fake_worker(tmp_path, monkeypatch):
    """Return a function that replaces the rendering process's code, as a faulty driver would."""

    def fake_worker(code):
        (tmp_path / "faulty_worker.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(process, "WORKER_MODULE", "faulty_worker")
        monkeypatch.setattr(process, "_processes", {})

    return fake_worker


def find_magenta(frame):
    return (frame[..., 0] > frame[..., 1] + 60) & (frame[..., 2] > frame[..., 1] + 60)


def create_mesh_shape(mesh, **kwargs):
    return Shape("mesh", (0.0, 0.0, 0.0), mesh=mesh, **kwargs)


def create_top_camera(x, y):
    """2 m above (x, y), with the world's x to the right. A frame's height spans 4 m of ground."""
    return {"preset": "top", "follow": "none", "look_at": [x, y, 0], "distance": 2, "field_of_view": 90}


def test_mesh_has_its_file_scale_pose_and_pinhole_projection(render_shapes, tmp_path):
    trimesh.creation.box((100, 200, 1)).export(tmp_path / "plate.stl")
    mesh = MeshFile(tmp_path / "plate.stl", (0.002, -0.002, 0.002))
    shape = create_mesh_shape(mesh, pos=(10.4, 0.2, 1.0), rpy=(0.0, 0.0, np.pi / 2), colour=MAGENTA)
    rows, columns = np.nonzero(find_magenta(render_shapes(shape, camera=create_top_camera(10, 0))))
    focal_length = 161 / 2 / (4 / 3)  # the plate is 1 m from the camera
    np.testing.assert_allclose(
        [columns.mean(), rows.mean()], [80 + 0.4 * focal_length, 60 - 0.2 * focal_length], atol=1
    )
    np.testing.assert_allclose([np.ptp(columns), np.ptp(rows)], [0.4 * focal_length, 0.2 * focal_length], atol=2)


def test_shape_casts_a_shadow_and_has_smoothed_edges(render_shapes):
    camera = create_top_camera(10, 0)
    empty = render_shapes(camera=camera)
    frame = render_shapes(box((0.5, 0.5, 0.01), (10.0, 0.0, 0.8), (0.0, 0.0, 0.3), MAGENTA), camera=camera)
    is_grey = np.ptp(frame, axis=-1) < 40
    shadow_area = (is_grey & (frame.sum(-1) < 0.8 * empty.sum(-1))).sum() * (4 / 121) ** 2
    assert 0.1 < shadow_area < 0.3  # of 0.25 m², less what the box hides
    assert (find_magenta(frame) & (frame[..., 1] > 30)).sum() > 20  # only the ground has green


@pytest.mark.parametrize("terrain", ["flat", "rough"])
def test_ground_fades_into_the_sky_without_an_edge(render_shapes, terrain):
    camera = {"follow": "none", "look_at": [-40, 3, 0], "distance": 2, "elevation": 25, "field_of_view": 60}
    row_means = render_shapes(terrain=terrain, camera=camera, width=40, height=240).mean(axis=1)
    np.testing.assert_allclose(row_means[0], SKY_COLOUR, atol=1)
    contrast = SKY_COLOUR[0] - row_means[:, 0]
    assert contrast[-1] > 50 and contrast[np.argmax(contrast > 2)] < contrast[-1] / 2


def test_unreadable_meshes_warn_by_name_and_the_rest_is_drawn(render_shapes, tmp_path):
    (tmp_path / "corrupt.dae").write_text("<COLLADA")
    (tmp_path / "empty.obj").write_text("")
    names = ["absent.stl", "corrupt.dae", "empty.obj"]
    triangle = MeshData(np.array([[10, 0, 1], [10.5, 0, 1], [10, 0.5, 1.0]]), np.array([[0, 1, 2]]))
    shapes = [create_mesh_shape(MeshFile(tmp_path / name)) for name in names]
    with pytest.warns(UserWarning, match="is not drawn") as caught:
        frame = render_shapes(*shapes, create_mesh_shape(triangle, colour=MAGENTA), camera=create_top_camera(10, 0))
    assert all(any(name in str(each.message) for each in caught) for name in names)
    assert find_magenta(frame).sum() > 300


def test_large_mesh_is_simplified_and_keeps_its_shape():
    sphere = trimesh.creation.icosphere(6, 0.05)
    soup = MeshData(sphere.triangles.reshape(-1, 3), np.arange(3 * len(sphere.faces)).reshape(-1, 3))
    ((vertices, normals, faces, _),) = surfaces.load_surfaces(create_mesh_shape(soup))
    assert len(faces) < len(sphere.faces) / 10
    np.testing.assert_allclose(np.linalg.norm(vertices, axis=1), 0.05, rtol=0.01)
    np.testing.assert_allclose(normals, vertices / 0.05, atol=0.05)


def test_normals_keep_sharp_edges():
    cube = trimesh.creation.box()
    vertices, normals, _ = surfaces.compute_vertex_normals(np.array(cube.vertices), np.array(cube.faces))
    assert len(vertices) == 24 and (np.abs(normals).max(axis=1) == 1).all()


def test_texture_becomes_coloured_parts(tmp_path):
    Image.fromarray(np.uint8([[[200, 0, 0]] * 4 + [[0, 0, 200]] * 4] * 8)).save(tmp_path / "skin.png")
    (tmp_path / "skin.mtl").write_text("newmtl skin\nmap_Kd skin.png\n")
    geometry = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nvt 0.1 0.5\nvt 0.9 0.5\nf 1/1 2/1 3/1\nf 1/2 4/2 2/2\n"
    (tmp_path / "textured.obj").write_text(f"mtllib skin.mtl\nusemtl skin\n{geometry}")
    (tmp_path / "plain.obj").write_text(geometry)
    parts = MeshFile(tmp_path / "textured.obj").load_parts()
    assert {part.vertices[:, 2].max(): part.colour for part in parts} == {0: (200 / 255, 0, 0), 1: (0, 0, 200 / 255)}
    assert [part.colour for part in MeshFile(tmp_path / "plain.obj").load_parts()] == [None]


def test_collada_unit_applies_and_an_invalid_material_keeps_its_geometry(tmp_path):
    document = trimesh.exchange.dae.export_collada(trimesh.creation.box((10, 20, 30))).decode()
    document = document.replace("</asset>", '<unit meter="0.01" name="centimeter"/></asset>')
    (tmp_path / "box.dae").write_text(document.replace('<instance_effect url="#', '<instance_effect url="#absent'))
    (part,) = MeshFile(tmp_path / "box.dae").load_parts()
    np.testing.assert_allclose(np.ptp(part.vertices, axis=0), (0.1, 0.2, 0.3))


def test_onboard_image_shows_meshes(make):
    env = make(LEGGED).unwrapped
    sphere = trimesh.creation.icosphere(4, 0.2)  # more faces than one PyBullet body takes
    env.batch.task.markers = ((create_mesh_shape(MeshData(sphere.vertices, sphere.faces), colour=MAGENTA),),)
    env.reset(seed=0)
    camera = Camera(env.robot.links[0].name, (2.0, 0.0, 0.4), compute_camera_quat(np.pi), 80, 60)
    assert find_magenta(env.display.capture(0, camera).astype(int)).sum() > 100
    assert not find_magenta(env.display.capture(0, replace(camera, quat=compute_camera_quat())).astype(int)).any()


def test_named_cameras_differ_and_onboard_one_matches_its_observation(make):
    frames = {}
    for camera in ("default", "front", "top", "wrist"):
        env = make(HUSKY, render_mode="rgb_array", width=64, height=48, camera=camera, images=["wrist"], image_width=64)
        observation, _ = env.reset(seed=0)
        frames[camera] = env.render()
    correlations = {
        name: np.corrcoef(frame.ravel(), observation["wrist_image"].ravel())[0, 1] for name, frame in frames.items()
    }
    assert correlations.pop("wrist") > 0.85 > max(correlations.values())
    assert len({frame.tobytes() for frame in frames.values()}) == len(frames)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"width": 0}, "width"),
        ({"height": 10**9}, "height.*4096"),
        ({"width": 640.5}, "width"),
        ({"camera": "frnt"}, "did you mean 'front'"),
        ({"camera": 3}, "camera"),
        ({"camera": {"distanse": 2}}, "did you mean 'distance'"),
        ({"camera": {"distance": float("nan")}}, "camera distance"),
        ({"camera": {"look_at": [0, 0]}}, "camera look_at"),
        ({"camera": {"follow": True}}, "camera follow"),
        ({"camera": "wrist", "render_mode": "human"}, "a window cannot show"),
    ],
)
def test_invalid_frame_keywords_are_refused_at_make(kwargs, message):
    with pytest.raises(ValueError, match=message):
        gym.make(HUSKY, **kwargs)


@needs_egl
def test_environments_share_one_process_that_restarts_and_ends_on_close(make, monkeypatch):
    monkeypatch.setattr(process, "_processes", type(process._processes)())
    other_children = set(psutil.Process().children())
    husky, legged = make(HUSKY, **SMALL_FRAMES), make(LEGGED, 2, engine="mujoco", render_mode="rgb_array", width=50)
    husky.reset(seed=0), legged.reset(seed=0)
    expected = husky.render()
    assert [frame.shape for frame in legged.render()] == [(360, 50, 3)] * 2
    (child,) = set(psutil.Process().children()) - other_children
    legged.close()
    np.testing.assert_array_equal(husky.render(), expected)

    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    np.testing.assert_array_equal(husky.render(), expected)
    husky.close()
    assert set(psutil.Process().children()) <= other_children


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs OSMesa")
def test_mujoco_gl_selects_the_backend(make, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    env = make(HUSKY, **SMALL_FRAMES).unwrapped
    env.reset(seed=0)
    assert env.render().std() > 20 and env.display.backend == "osmesa"


@pytest.mark.filterwarnings("error:OpenGL")
def test_missing_opengl_falls_back_to_software_silently(make, fake_worker):
    fake_worker("raise ImportError('no OpenGL library')")
    env = make(HUSKY, **SMALL_FRAMES).unwrapped
    env.reset(seed=0)
    assert env.render().std() > 20 and env.display.backend == "software"


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import os; os.kill(os.getpid(), 9)", f"MUJOCO_GL=egl: exit status -{signal.SIGKILL:d}"),
        ("import time; time.sleep(100)", "MUJOCO_GL=egl: no reply in 1 s"),
        ("import os, pickle, time; os.write(1, pickle.dumps(None)); time.sleep(100)", "egl: no reply in 1 s"),
    ],
    ids=["crash", "hang at start", "hang in a frame"],
)
def test_faulty_driver_warns_and_falls_back_to_software(make, fake_worker, monkeypatch, code, reason):
    fake_worker(code)
    monkeypatch.setenv("MUJOCO_GL", "egl")
    monkeypatch.setattr(process, "TIMEOUT_SECONDS", 1.0 if "sleep" in code else 60.0)
    env = make(HUSKY, **SMALL_FRAMES).unwrapped
    env.reset(seed=0)
    with pytest.warns(UserWarning, match=reason):
        assert env.render().std() > 20
    assert env.display.backend == "software"


def test_push_changes_base_velocity_once(make_task):
    env, reference = make_task().unwrapped, make_task().unwrapped
    env.apply_push((0.0, 0.0, 50.0))  # a reset discards it
    env.reset(seed=0), reference.reset(seed=0)
    env.action_space.seed(0)
    action = env.action_space.sample()
    env.apply_push((0.0, 0.0, 2.0))
    speeds = []
    for _ in range(2):
        env.step(action), reference.step(action)
        speeds.append(env.robot_state["base_lin_vel"][2] - reference.robot_state["base_lin_vel"][2])
    assert 0.5 < speeds[0] < 2.3 and speeds[1] < speeds[0] + 0.5
    with pytest.raises(ValueError, match="push's velocity"):
        env.apply_push((np.nan, 0.0, 0.0))
