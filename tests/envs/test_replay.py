"""Trajectory files: reading, interpolation, replay and recording."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import LEGGED
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import maniploco_agents
from maniploco_envs.commanding.demonstrations import open_recorder, read_demonstration
from maniploco_envs.commanding.replay import compute_tracking_errors, prepare_replay, rebase_trajectory
from maniploco_envs.commanding.trajectory_file import read_trajectory
from maniploco_envs.commanding.wrappers import Commanded

CLEAN_TEXT = "t,x,y,z,vx\n0,0.45,0,0.3,0\n1,0.5,0.2,0.1,0.25\n1.5,0.5,0.2,0.1,0\n"
TUM_ROWS = "1305031098.6659 3 -2 1.5 0 0 0 1\n1305031099.6659 3.1 -2 1.5 0 0.149438 0 0.988771\n"  # pitch 0 to 0.3
ROTATIONS = st.tuples(*[st.floats(-math.pi, math.pi)] * 3).map(lambda rpy: Rotation.from_euler("xyz", rpy))


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("replay") / "demo.csv"

    def write_file(text):
        path.write_text(text, "utf-8", newline="")
        return path

    return write_file


@pytest.fixture
def run_replay(cli, write_file):
    def run_replay(text, *options, policy="wholebody"):
        status, output, error = cli("play", policy, "--json", "--replay", write_file(text), *options)
        assert status == 0, error
        return json.loads(output)

    return run_replay


def compute_angle(command, rotation):
    return (Rotation.from_euler("xyz", command["rpy"]) * rotation.inv()).magnitude()


def test_replay_interpolates_and_ends_at_the_last_row(write_file, run_replay):
    commands = read_demonstration(write_file(CLEAN_TEXT))
    assert len(commands) == 75 and "gripper" not in commands[0] and commands[0]["rpy"] is None
    np.testing.assert_allclose([*commands[24]["position"], commands[24]["vx"]], (0.475, 0.1, 0.2, 0.125))
    scores = run_replay(CLEAN_TEXT)
    assert (scores["episodes"], scores["episode_length"], scores["survival"]) == (1, 75, 1)
    assert scores["ee_position_error"] < 0.04


@pytest.mark.parametrize("name", ["roll", "pitch", "yaw"])
def test_angles_wrap_at_pi(write_file, name):
    commands = read_demonstration(write_file(f"t,x,y,z,{name}\n0,0.4,0,0.2,3.13\n0.2,0.4,0,0.2,-3.13\n"))
    axis = np.eye(3)[["roll", "pitch", "yaw"].index(name)]
    for command, angle in zip(commands, np.linspace(3.13, math.tau - 3.13, 11)[1:], strict=True):
        assert compute_angle(command, Rotation.from_rotvec(angle * axis)) < 1e-9 and command["hand_speed"] == 0.8


@given(ROTATIONS, ROTATIONS, st.sampled_from([1, -1]))
def test_quaternions_follow_the_shortest_rotation(write_file, start, end, sign):
    rows = [[0, 0.4, 0, 0, *start.as_quat(scalar_first=True)], [0.1, 0.4, 0, 0, *sign * end.as_quat(scalar_first=True)]]
    text = "t,x,y,z,qw,qx,qy,qz\n" + "\n".join(",".join(map(str, row)) for row in rows)
    commands, total_angle = read_demonstration(write_file(text)), (end * start.inv()).magnitude()
    for command, fraction in zip(commands, (0.2, 0.4, 0.6, 0.8, 1), strict=True):
        assert compute_angle(command, start) == pytest.approx(fraction * total_angle, abs=1e-6)
        assert compute_angle(command, end) == pytest.approx((1 - fraction) * total_angle, abs=1e-6)


@pytest.mark.parametrize(
    ("label", "start", "end"),
    [
        ("t", "1700000000.13", "1700000001.13"),
        ("Time", "1700000000130", "1700000001130"),
        ("timestamp", "1700000000130000000", "1700000001130000000"),
        ("t", "1234.5", "1235.5"),
        ("t (ms)", "0", "1000"),
        ("t", "2026-03-01 23:59:59.5", "2026-03-02T00:00:00.5Z"),
        ("t", "14:03:59", "14:04:00"),
    ],
)
def test_clock_timestamps_start_at_the_first_row(write_file, label, start, end):
    commands = read_demonstration(write_file(f"{label},x,y,z\n{start},0.4,0,0.2\n{end},0.5,0,0.2\n"))
    np.testing.assert_allclose([command["position"][0] for command in commands], np.linspace(0.402, 0.5, 50), atol=1e-6)


def test_late_first_row_is_held(write_file):
    commands = read_demonstration(write_file("t,x,y,z,pitch\n2,0.4,0,0.2,0.5\n"))
    assert len(commands) == 100
    np.testing.assert_allclose([*commands[0]["position"], *commands[0]["rpy"]], (0.4, 0, 0.2, 0, 0.5, 0), atol=1e-12)


@pytest.mark.parametrize(
    "prefix",
    ["", "# trajectory\n# file: 'a.bag'\n# timestamp tx ty tz qx qy qz qw\n", TUM_ROWS.splitlines(True)[0]],
    ids=["no-header", "comments", "repeated-sample"],
)
def test_tum_layout_is_read(write_file, prefix):
    commands = read_demonstration(write_file(prefix + TUM_ROWS))
    assert len(commands) == 50
    np.testing.assert_allclose([*commands[-1]["position"], *commands[-1]["rpy"]], (3.1, -2, 1.5, 0, 0.3, 0), atol=1e-5)


def test_units_and_gripper_words_are_converted(write_file):
    text = "t,x_mm,y (cm),z,Pitch [deg],Yaw rate (deg/s),gripper\n0,0,0,0,0,0,open\n1,450,10,0.2,45,18,TRUE\n"
    first, *_, last = read_demonstration(write_file(text))
    expected = (0.45, 0.1, 0.2, 0, math.pi / 4, 0, math.pi / 10, 1)
    np.testing.assert_allclose(
        [*last["position"], *last["rpy"], last["yaw_rate"], last["gripper"]], expected, atol=1e-12
    )
    assert first["gripper"] < 0.5


def test_unrelated_columns_are_ignored_and_listed(write_file, caplog):
    trajectory = read_trajectory(write_file(",t,x,y,z,fx,controller,return,joint_vel\n7,0,0.4,0,0.2,9,pd,1,2\n"))
    assert trajectory.positions.tolist() == [[0.4, 0, 0.2]]
    assert "ignored columns: fx, controller, return, joint_vel" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,x,y,z\n1,0.5,0,0\n1,0.5,0,0\n", "line 3, column t: 1 is not later"),
        ("t,x,y,z\n1700000000,0.5,0,0\n1700000000,0.6,0,0\n", "line 3, column t: 1700000000 is not later"),
        ("t,x,y,z\n0,0.5,0,0\n1e9,0.5,0,0\n", "line 3, column t: .*limit of 3600 s"),
        ("t,x,y,z\n5e10,0.5,0,0\n", "line 2, column t: .*no known unit"),
        ("t,x,y,z\n01:30,0.5,0,0\n", "line 2, column t: '01:30'"),
        ("t,x,y,z,griper\n0,0.5,0,0,1\n", "'griper' .did you mean 'gripper'"),
        ("t,x,y,z,grip\n0,0.5,0,0,open\n", "'grip' .did you mean 'gripper'"),
        ("t,x,y,z,Gripper closed\n0,0.5,0,0,TRUE\n", "'Gripper closed' .did you mean 'gripper'"),
        ("t,x,y,z,speed\n0,0.5,0,0,1\n", "'speed' .did you mean 'vx'"),
        ("t,x,y,z,yaw,Pitch angle\n0,0.5,0,0,0,1\n", "'Pitch angle' .did you mean 'pitch'"),
        ("t,x,y,z,rx,ry,rz\n0,0.5,0,0,0,0,1\n", "'rx' .did you mean 'roll'"),
        ("t,x,y,z,vx,vy,vz\n0,0.5,0,0,0,0,1\n", "'vz' is not a command"),
        ("t,x,y,z,gripper\n0,0.5,0,0,half\n", "line 2, column gripper: 'half'"),
        ("t,x,y,z,gripper\n0,0.5,0,0,100\n", "line 2, column gripper: 100 is not between 0 and 1"),
        ("t,x,y,z,pitch\n0,0.5,0,0,0\n1,0.5,0,0,22.5\n", "line 3, column pitch: 22.5 may be in degrees"),
        ("t,x,y,z,yaw\n0,0.5,0,0,5\n", "line 2, column yaw: 5 may be in degrees"),
        ("t,x,y,z,yaw_rate\n0,0.5,0,0,30\n", "line 2, column yaw_rate: 30 may be in degrees"),
        ("t,x,y,z,qx,qy,qz\n0,0.5,0,0,0,0,0\n", "lacks the columns qw"),
        ("t,x,y,z,qx,qy,qz,qw\n0,0.5,0,0,0,0,0,0\n", "line 2, columns qx.*not a unit quaternion"),
        ("t,x,y,z,qx,qy,qz,qw,roll\n0,0.5,0,0,0,0,0,1,1\n", "line 2, columns qx.*disagrees"),
        ("# time px py pz qw qx qy qz\n" + TUM_ROWS, "has the columns x, y, z"),
    ],
)
def test_ambiguous_trajectory_reports_the_column(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_trajectory(write_file(text))


@given(st.lists(st.sampled_from([*',;\t"\n\r\0 -.e:#', "0", "1", "0,0.5,0,0,0\n", "1e999", "1e308"])).map("".join))
def test_arbitrary_text_gives_finite_commands_or_value_error(write_file, text):
    path = write_file("t,x,y,z,pitch\n" + text)
    try:
        commands = read_demonstration(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert np.isfinite([[*command["position"], *command["rpy"]] for command in commands]).all()


def test_errors_are_measured_against_the_file(run_replay):
    # The workspace ends at x = 0.7 and vx at -0.3, so the clamped commands are 0.8 m and 2.7 m/s from the file's.
    scores = run_replay("t,x,y,z,vx\n0,0.6,0,0,-3\n0.04,0.6,0,0,-3\n0.06,1.5,0,0,-3\n3,1.5,0,0,-3\n")
    assert scores["ee_position_error"] == pytest.approx(0.8, abs=0.06)
    assert scores["vx_error"] == pytest.approx(2.7, abs=0.15)


def test_tracking_errors_match_the_environment_without_clamping(make):
    env = Commanded(make(LEGGED), maniploco_agents.load("wholebody"))
    env.reset(seed=0)
    command = {"position": (0.45, 0.1, 0.2), "rpy": (0.2, 0.4, 0.1), "vx": 0.3, "yaw_rate": 0.5}
    for _ in range(60):
        *_, info = env.step(command)
    errors = compute_tracking_errors(env, command)
    assert len(errors) == 4 and errors == pytest.approx({name: info[name] for name in errors}, abs=1e-5)


def test_unreachable_path_is_refused_before_recording(cli, write_file, tmp_path):
    status, _, error = cli("play", "wholebody", "--json", "--replay", write_file(TUM_ROWS), "--record", tmp_path / "a")
    assert status == 1 and "columns x, y, z" in error and "--relative" in error and not (tmp_path / "a").exists()


def test_rebasing_keeps_the_axes_of_the_motion(write_file):
    trajectory = read_trajectory(write_file("t,x,y,z,roll,yaw\n0,3,-2,1.5,1,0.5\n1,3.1,-2,1.7,1,0.9\n"))
    hand_quat = Rotation.from_euler("y", 0.7).as_quat(scalar_first=True)
    rebased = rebase_trajectory(trajectory, np.array([0.4, 0, 0.1]), hand_quat)
    np.testing.assert_allclose(rebased.positions, [(0.4, 0, 0.1), (0.5, 0, 0.3)], atol=1e-12)
    np.testing.assert_allclose(rebased.orientations.as_euler("xyz"), [(0, 0.7, 0), (0, 0.7, 0.4)], atol=1e-12)


@pytest.mark.parametrize("env_id", [LEGGED, "maniploco/LeggedPick-v0"])
def test_relative_replay_starts_at_the_hand(make, write_file, env_id):
    env = Commanded(make(env_id), maniploco_agents.load("wholebody"))
    env.reset(seed=0)
    (command,) = prepare_replay(read_trajectory(write_file("t,x,y,z,yaw\n0,3,-2,1.5,2\n")), True, env)
    initial_request = env.policy_runner.requests[0]  # holds the pose that the sensors report
    assert math.dist(command["position"], initial_request["position"]) < 0.01
    assert compute_angle(command, Rotation.from_euler("xyz", initial_request["rpy"])) < 0.05


@pytest.mark.parametrize("policy", ["wholebody-hints", "wholebody", "legged-pick"])
def test_relative_option_tracks_a_recorded_path(run_replay, policy):
    scores = run_replay(TUM_ROWS, "--relative", policy=policy)
    assert scores["episode_length"] == 50
    assert scores["ee_position_error"] < 0.03 and scores["ee_orientation_error"] < 0.15


def test_relative_option_requires_replay(cli):
    status, _, error = cli("play", "wholebody", "--json", "--relative")
    assert status == 1 and "--relative needs --replay" in error


def test_recording_preserves_a_vertical_hand(tmp_path):
    rotation = Rotation.from_euler("xyz", (0.3, math.pi / 2, 1.0))
    command = {"goal_pos": (0.4, 0, 0), "goal_quat": rotation.as_quat(scalar_first=True), "vx": 0, "yaw_rate": 0}
    runner = SimpleNamespace(commands=[command], requests={"gripper": [1]}, base_limits={}, has_world_goal=False)
    with open_recorder(tmp_path / "demo.csv", SimpleNamespace(policy_runner=runner)) as record_step:
        record_step()
    assert compute_angle(read_demonstration(tmp_path / "demo.csv")[0], rotation) < 1e-4


def test_recording_replays_and_is_never_overwritten(tmp_path, cli, run_replay):
    recording_path = tmp_path / "recording.csv"
    original_scores = run_replay(CLEAN_TEXT, "--record", recording_path)
    recorded_text = recording_path.read_text()
    assert run_replay(recorded_text)["return"] == pytest.approx(original_scores["return"], rel=0.02)
    status, _, error = cli("play", "wholebody", "--json", "--replay", recording_path, "--record", recording_path)
    assert status == 1 and "exists" in error and recording_path.read_text() == recorded_text
