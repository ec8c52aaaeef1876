"""The viewer's page drives the robot, in headless Chromium."""

import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import imageio.v3 as imageio
import numpy as np
import psutil
import pytest
from playwright.sync_api import sync_playwright
from scipy.spatial.transform import Rotation

import maniploco_agents
from maniploco_agents.inference import playback
from maniploco_envs.commanding.replay import get_robot_state
from maniploco_envs.viewer import page as page_module

TIMEOUT_SECONDS = 60
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def pages(monkeypatch):
    """Collect each Page that has shown a step, with its `server`, `env` and the robot's `states`."""
    pages = []

    class RecordingPage(page_module.Page):
        def __init__(self, server, env, note):
            super().__init__(server, env, note)
            self.server, self.env, self.note, self.states = server, env, note, []

        def finish_step(self, reward, info):
            super().finish_step(reward, info)
            self.states.append(self.env.unwrapped.robot_state)
            pages[:] = [self]

    monkeypatch.setattr(page_module, "Page", RecordingPage)
    return pages


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def project_to_screen(point, camera, canvas_box):
    forward = (camera.look_at - camera.position) / np.linalg.norm(camera.look_at - camera.position)
    right = np.cross(forward, (0, 0, 1)) / np.hypot(*forward[:2])
    x, y, z = np.array([right, np.cross(forward, right), forward]) @ (point - camera.position)
    focal_length = canvas_box["height"] / 2 / np.tan(camera.fov / 2)
    centre = np.add((canvas_box["x"], canvas_box["y"]), (canvas_box["width"] / 2, canvas_box["height"] / 2))
    return centre + focal_length / z * np.array([x, y])


def drive_page(browser_page, page):
    page.server.scene.configure_default_lights(cast_shadow=False)  # slow without a GPU
    urls = []
    browser_page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    browser_page.on("websocket", lambda websocket: urls.append(websocket.url))
    browser_page.goto(f"http://127.0.0.1:{page.server.get_port()}/?fixedDpr=0.1")  # few pixels to rasterize
    browser_page.get_by_text("Hand position error (m)").wait_for()
    wait_until(lambda: len(page.states) > 100 and page.server.get_clients())

    start = page.states[-1]
    arrow = Rotation.from_quat(start["ee_quat"], scalar_first=True).apply((0, 0, 0.15))  # the gizmo's z
    arrow_point = start["ee_pos"] + arrow - start["base_pos"] * (1, 1, 0)
    (client,) = page.server.get_clients().values()
    x, y = project_to_screen(arrow_point, client.camera, browser_page.locator("canvas").first.bounding_box())
    browser_page.mouse.move(x, y)
    browser_page.mouse.down()
    browser_page.mouse.move(x, y + 45, steps=2)
    browser_page.mouse.up()
    wait_until(lambda: page.states[-1]["ee_pos"][2] < start["ee_pos"][2] - 0.08)

    def find_input(label, index=0):
        return browser_page.locator(f"xpath=//label[.='{label}']/following::input[not(@type='hidden')]").nth(index)

    find_input("Hand goal (m)", 1).fill("0.2")
    wait_until(lambda: abs(get_robot_state(page.env).hand_position[1] - 0.2) < 0.02)

    def click_button(name):
        browser_page.locator(f"xpath=//button[.='{name}']").dispatch_event("click")

    index = len(page.states)
    click_button("Push")
    wait_until(lambda: any(np.hypot(*state["base_lin_vel"][:2]) > 0.3 for state in page.states[index:]))

    find_input("Forward (m/s)").fill("0.8")
    wait_until(lambda: np.linalg.norm(page.states[-1]["base_pos"] - start["base_pos"]) > 0.7)
    click_button("Reset")
    browser_page.wait_for_function("[...document.querySelectorAll('input')].some(e => /episode 2/.test(e.value))")
    assert find_input("Forward (m/s)").input_value() == "0"
    click_button("Quit")
    wait_until(page.quit_requested.is_set)
    assert {urlsplit(url).hostname for url in urls} == {"127.0.0.1"}


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_browser_drags_goal_sets_speed_and_pushes(pages):
    with ThreadPoolExecutor(1) as executor, sync_playwright() as playwright:
        scores = executor.submit(playback.play_in_viewer, maniploco_agents.load("wholebody"), port=0, pushes=0)
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
        browser_page = browser.new_page(viewport={"width": 900, "height": 600})
        browser_page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        wait_until(lambda: pages or (scores.done() and scores.result()))
        try:
            drive_page(browser_page, pages[0])
        finally:
            pages[0].quit_requested.set()
            browser.close()
        assert scores.result()["episodes"] == 2 and scores.result()["survival"] == 1


def test_husky_runs_on_loopback_beside_a_busy_port_until_ctrl_c(pages, capfd):
    def inspect_and_interrupt():
        try:
            wait_until(lambda: pages and len(pages[0].states) > 6)
            port = pages[0].server.get_port()
            return port, {each.laddr.ip for each in psutil.Process().net_connections() if each.laddr.port == port}
        finally:
            signal.raise_signal(signal.SIGINT)

    agent = maniploco_agents.load("husky")
    with socket.create_server(("127.0.0.1", 0)) as busy, ThreadPoolExecutor(1) as executor:
        busy_port, result = busy.getsockname()[1], executor.submit(inspect_and_interrupt)
        scores = playback.play_in_viewer(agent, port=busy_port, max_episode_steps=3)
    (port, addresses), (out, err) = result.result(), capfd.readouterr()
    assert port != busy_port and addresses == {"127.0.0.1"}
    assert f"port {busy_port} is in use" in err and f"http://127.0.0.1:{port}" in err and not out
    assert scores["episodes"] >= 3 and "takes no commands" in pages[0].note
    socket.create_server(("127.0.0.1", port)).close()


def test_missing_extra_names_the_install_command(cli, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("maniploco_envs.viewer")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "viser", None)
    status, _, err = cli("play", "husky", "--viewer")
    assert status == 1 and "pip install 'maniploco[viewer]'" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--size 1280", "such as 1280x720"),
        ("--size 1e3x720", "such as 1280x720"),
        ("--size 9000x720", "width must be between 1 and 4096"),
        ("--camera frnt", "did you mean 'front'"),
        ("--viewer --video clip.mp4", "--video is not allowed with --viewer"),
        ("--viewer --teleop", "--teleop is not allowed with --viewer"),
        ("--viewer --camera wrist", "cannot show the on-board camera"),
    ],
)
def test_invalid_display_options_are_refused(cli, options, message):
    status, _, err = cli("play", "husky", *options.split())
    assert status == 1 and message in err


def test_size_sets_the_video_size(cli, tmp_path):
    video = tmp_path / "clip.gif"
    status, *_ = cli(
        "play", "husky", "--video", video, "--size", "96x54", "--camera", "top", "--env", "max_episode_steps=1"
    )
    assert status == 0 and imageio.imread(video).shape[-3:-1] == (54, 96)
