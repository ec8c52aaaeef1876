"""Hand-eye calibration recovers a known camera pose, and refuses data that cannot determine one."""

import json

import calibration
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from maniploco_envs.perception.hand_eye import calibrate, read_pairs

CAMERA = (np.array([0.1, -0.2, 0.3]), Rotation.from_rotvec([0.3, -2.0, 1.0]))
TAG = (np.array([0.5, 0.1, -0.1]), Rotation.from_rotvec([3.0, 0.2, 0.0]))
HEADER = [f"{part}_{axis}" for part in ("hand", "tag") for axis in ("x", "y", "z", "qw", "qx", "qy", "qz")]
HALF_TURNS = {
    "tilts": Rotation.from_euler("ZX", [(180 * (k % 2), 3 * k - 30) for k in range(20)], degrees=True),
    "three-axes": Rotation.from_quat(np.tile(np.eye(4), (3, 1))),
}


def generate_pairs(
    mount, rotation_range=(0.5, 0.5, 0.5), pair_count=15, noise=0.0, scale=1.0, rotations=None, camera=CAMERA
):
    """Return rows of a hand pose and a tag pose, computed with SciPy alone."""
    rng = np.random.default_rng(0)
    if rotations is None:
        rotations = Rotation.from_rotvec(rng.uniform(-1, 1, (pair_count, 3)) * rotation_range)
    shape = (len(rotations), 3)
    positions = rng.uniform(-0.3, 0.3, shape)
    on_hand, on_base = (camera, TAG) if mount == "wrist" else (TAG, camera)
    moving = (positions + rotations.apply(on_hand[0]), rotations * on_hand[1])
    camera, tag = (moving, on_base) if mount == "wrist" else (on_base, moving)
    tag_positions = scale * (camera[1].inv().apply(tag[0] - camera[0]) + rng.normal(0, noise, shape))
    tag_rotations = Rotation.from_rotvec(rng.normal(0, noise, shape)) * camera[1].inv() * tag[1]
    quats = [each.as_quat(scalar_first=True) for each in (rotations, tag_rotations)]
    return np.hstack([positions, quats[0], tag_positions, quats[1]])


def generate_centred_pairs(rotations):
    """Return pairs of a wrist camera that always sees the tag at the same position."""
    camera_rotations, tag_positions = rotations * CAMERA[1], np.tile([0, 0, 0.6], (len(rotations), 1))
    positions = TAG[0] - camera_rotations.apply(tag_positions) - rotations.apply(CAMERA[0])
    quats = [each.as_quat(scalar_first=True) for each in (rotations, camera_rotations.inv() * TAG[1])]
    return np.hstack([positions, quats[0], tag_positions, quats[1]])


def calibrate_rows(rows, mount):
    return calibrate([(row[:3], row[3:7]) for row in rows], [(row[7:10], row[10:]) for row in rows], mount)


def write_pairs(path, rows, header=HEADER):
    np.savetxt(path, rows, "%.17g", ",", header=",".join(header), comments="")
    return path


@pytest.fixture(params=["base", "wrist"])
def mount(request):
    return request.param


def test_rendered_tags_give_the_camera_within_5_mm_and_1_degree(mount):
    errors = calibration.trial(mount, 12, seed=1)
    assert errors["position_error"] < 5 and errors["angle_error"] < 1


def test_residual_and_uncertainty_match_the_noise(mount):
    result = calibrate_rows(generate_pairs(mount, pair_count=60, noise=0.002), mount)
    assert result.position_residual == pytest.approx(0.002 * 3**0.5, rel=0.2)
    assert result.angle_residual == pytest.approx(0.002 * 3**0.5, rel=0.2)
    assert np.linalg.norm(result.camera[0] - CAMERA[0]) < 3 * result.position_uncertainty < 0.01


@pytest.mark.parametrize(("angles", "cause"), [((0, 0, 0), "hardly rotates"), ((0.01, 0.01, 1), "one axis only")])
def test_degenerate_motions_are_refused(mount, angles, cause):
    with pytest.raises(ValueError, match=f"cannot determine.*{cause}"):
        calibrate_rows(generate_pairs(mount, angles), mount)


@pytest.mark.parametrize("motion", HALF_TURNS)
@pytest.mark.parametrize(
    ("camera_rpy", "noise"), [((0, 0, 0), 0), ((0, 0, 180), 0), ((180, 0, 90), 0), ((20, 50, -110), 0.001)]
)
def test_half_turns_give_the_true_pose(mount, motion, camera_rpy, noise):
    camera = (CAMERA[0], Rotation.from_euler("xyz", camera_rpy, degrees=True))
    result = calibrate_rows(generate_pairs(mount, rotations=HALF_TURNS[motion], camera=camera, noise=noise), mount)
    np.testing.assert_allclose(result.camera[0], camera[0], atol=1e-6 + 5 * noise)
    assert (Rotation.from_quat(result.camera[1], scalar_first=True) * camera[1].inv()).magnitude() < 1e-6 + 5 * noise


def test_half_turns_with_two_solutions_are_refused():
    with pytest.raises(ValueError, match="half turn apart"):
        calibrate_rows(generate_centred_pairs(HALF_TURNS["tilts"]), "wrist")


@pytest.mark.parametrize("scale", [0.9, 1.1, 1.25, 10])
def test_wrong_tag_size_is_refused_with_its_factor(mount, scale):
    with pytest.raises(ValueError, match=r"tag size.*white border") as error:
        calibrate_rows(generate_pairs(mount, noise=0.001, scale=scale), mount)
    assert float(str(error.value).split(" times")[0].split()[-1]) == pytest.approx(scale, rel=0.005)


def test_small_scale_error_is_corrected(mount):
    result = calibrate_rows(generate_pairs(mount, scale=1.015), mount)
    np.testing.assert_allclose([*result.camera[0], result.tag_scale], [*CAMERA[0], 1.015], atol=1e-6)


def test_noise_in_few_pairs_is_not_reported_as_a_wrong_size():
    rng = np.random.default_rng(0)
    for _ in range(10):
        rows = generate_pairs("wrist", pair_count=4)
        rows[:, 7:10] += rng.normal(0, 0.01, (4, 3))
        assert calibrate_rows(rows, "wrist").tag_scale == pytest.approx(1, abs=0.1)


def test_unobservable_scale_increases_the_uncertainty():
    rows = generate_centred_pairs(Rotation.from_rotvec(np.random.default_rng(0).uniform(-0.5, 0.5, (15, 3))))
    rows[:, 7:10] *= 1.1
    result = calibrate_rows(rows, "wrist")
    assert np.linalg.norm(result.camera[0] - CAMERA[0]) < 2 * result.position_uncertainty < 0.2


def test_invalid_pairs_report_the_cause():
    rows = generate_pairs("wrist")
    with_outlier = rows.copy()
    with_outlier[6, 7] += 0.3
    for invalid_rows, mount, message in (
        (rows[:3], "wrist", "4 to 100,000 pose pairs"),
        (np.tile(rows, (6700, 1)), "wrist", "4 to 100,000 pose pairs"),
        (rows, "base", "fit no single camera pose.*camera is on the base"),
        (rows[:, [0, 1, 2, 4, 5, 6, 3, *range(7, 14)]], "wrist", "quaternions' order"),
        (with_outlier, "wrist", "pair 7 fits worst"),
        (rows * [1000, 1000, 1000, *[1] * 11], "wrist", "pair 1: the hand.*in metres"),
        (rows * [*[1] * 10, 0, 0, 0, 0], "wrist", "pair 1: the tag.*not a unit quaternion"),
    ):
        with pytest.raises(ValueError, match=message):
            calibrate_rows(invalid_rows, mount)


def test_long_log_with_index_and_time_columns_is_read(tmp_path):
    rows = generate_pairs("wrist", pair_count=2000, noise=0.001)
    rows = np.column_stack([np.arange(2000), 1.7e9 + np.arange(2000) / 30, rows])
    hands, tags = read_pairs(write_pairs(tmp_path / "pairs.csv", rows, ["", "t", *HEADER]))
    assert len(hands) == 2000
    np.testing.assert_allclose(calibrate(hands, tags, "wrist").camera[0], CAMERA[0], atol=5e-4)


def test_invalid_pose_reports_line_and_columns(tmp_path):
    rows = generate_pairs("wrist")
    rows[2, 10:] = (2, 0, 0, 0)
    with pytest.raises(ValueError, match="line 4, columns tag_qw, tag_qx, tag_qy, tag_qz: 2, 0, 0, 0 is not a unit"):
        read_pairs(write_pairs(tmp_path / "pairs.csv", rows))


@given(st.permutations(range(14)), st.floats(0.99, 1.01))
def test_pairs_round_trip_in_any_column_order(tmp_path_factory, order, quat_norm):
    rows = generate_pairs("wrist", pair_count=4)
    scaled_rows = rows * ([1] * 3 + [quat_norm] * 4 + [1] * 3 + [quat_norm] * 4)
    path = write_pairs(tmp_path_factory.getbasetemp() / "pairs.csv", scaled_rows[:, order], [HEADER[i] for i in order])
    np.testing.assert_allclose([sum(hand + tag, ()) for hand, tag in zip(*read_pairs(path), strict=True)], rows)


def test_command_reads_a_spreadsheet_export(cli, tmp_path, mount):
    lines = [";".join(f"{value:.7f}".replace(".", ",") for value in row) for row in generate_pairs(mount)]
    (tmp_path / "pairs.csv").write_text("\n".join(["Tuesday", ";".join(HEADER).upper(), *lines, ""]), "utf-8-sig")
    status, output, _ = cli("calibrate", tmp_path / "pairs.csv", "--camera", mount, "--json")
    for name, (position, rotation) in (("camera", CAMERA), ("tag", TAG)):
        expected = [*position, *rotation.as_quat(True, scalar_first=True)]
        np.testing.assert_allclose(json.loads(output)[name], expected, atol=1e-5)
    assert status == 0 and "residual: 0.00 mm" in cli("calibrate", tmp_path / "pairs.csv", "--camera", mount)[1]


def test_stated_uncertainty_matches_the_error_with_few_pairs():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(20):
        rows = generate_pairs("wrist", rotations=Rotation.from_rotvec(rng.uniform(-0.6, 0.6, (5, 3))))
        rows[:, 7:10] += rng.normal(0, 0.001, (5, 3))
        noise = Rotation.from_rotvec(rng.normal(0, 0.005, (5, 3)))
        rows[:, 10:] = (noise * Rotation.from_quat(rows[:, 10:], scalar_first=True)).as_quat(scalar_first=True)
        result = calibrate_rows(rows, "wrist")
        ratios.append(np.linalg.norm(result.camera[0] - np.array(CAMERA[0])) / result.position_uncertainty)
    assert 0.6 < np.median(ratios) < 1.3
