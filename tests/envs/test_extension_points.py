"""Users' terms, curricula, saved states, and access to the robot."""

import json
import pickle

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from helpers import HUSKY, LEGGED, LEGGED_V1, actions, fields, get_engine_pose, get_mujoco_env, is_equal
from scipy.spatial.transform import Rotation

import maniploco_agents
import maniploco_envs
from maniploco_agents import make_vec_env

PICK = maniploco_envs.TASKS["legged-pick"].id
WIPE = maniploco_envs.TASKS["legged-wipe"].id
STAND = {"arm": np.zeros(6), "legs": np.zeros(12)}


def test_observation_term_adds_a_key_that_no_stored_policy_reads(make):
    maniploco_envs.register_observation_term("wholebody", "a_height", lambda s: s.height[:, None], width=1)
    maniploco_envs.register_observation_term("wholebody", "feet", lambda s: 100 * s.foot_height + 9, width=4, bound=2)
    env = make(LEGGED, engine="mujoco", observation_terms=["a_height", "feet"])
    env.reset(seed=0)
    observation = env.step(STAND)[0]
    assert observation in env.observation_space and observation["feet"].tolist() == [2] * 4
    assert observation["a_height"] == pytest.approx(env.unwrapped.robot_state["base_pos"][2])
    scores = [
        maniploco_agents.evaluate("wholebody", 1, engine="mujoco", max_episode_steps=5, observation_terms=terms)
        for terms in ([], ["a_height"])
    ]
    assert scores[0] == scores[1]


def test_policy_trains_and_scores_with_user_terms(cli, tiny):
    maniploco_envs.register_observation_term("wholebody", "low", lambda s: s.height, width=1)
    maniploco_envs.register_termination_term("wholebody", "always", lambda s: s.height < 9)
    terms = ('observation_terms=["low"]', 'termination_terms=["always"]')
    assert cli("train", "wholebody", "--engine", "mujoco", *tiny, "--steps", 32, "--env", *terms)[0] == 0
    assert maniploco_agents.load(tiny[-1]).shapes["low"] == (1,)
    assert json.loads(cli("eval", tiny[-1], "--episodes", 2, "--json")[1])["episode_length"] == 1


def test_termination_term_ends_only_its_environments(make):
    maniploco_envs.register_termination_term("husky", "far", lambda s: s.object_distance > 1.5)
    envs = make(HUSKY, 8, engine="mujoco", termination_terms=["far"])
    envs.reset(seed=0)
    _, _, terminated, _, info = envs.step(actions(envs.action_space, 1)[0])
    assert 0 < terminated.sum() < 8
    assert terminated.tolist() == info["termination/far"].tolist() == (info["object_distance"] > 1.5).tolist()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"observation_terms": ["wid"]}, "did you mean 'wide'"),
        ({"observation_terms": "wide"}, "must be a list"),
        ({"observation_terms": ["wide"]}, r"'wide' must return the shape \(1, 2\), and returned \(1, 3\)"),
        ({"observation_terms": ["nan"]}, "'nan' returned NaN"),
        ({"termination_terms": ["number"]}, "'number' must return booleans"),
    ],
)
def test_invalid_term_is_refused_by_name(make, keywords, message):
    maniploco_envs.register_observation_term("wholebody", "wide", lambda s: s.hand_pos, width=2)
    maniploco_envs.register_observation_term("wholebody", "nan", lambda s: s.height * np.nan, width=1)
    maniploco_envs.register_termination_term("wholebody", "number", lambda s: s.height)
    with pytest.raises(ValueError, match=message):
        env = make(LEGGED_V1, engine="mujoco", **keywords)
        env.reset()
        env.step(STAND)


def test_signals_match_the_engine_and_finite_differences(make):
    env, agent = make(LEGGED, engine="mujoco", commands={"vx": 0.5, "stand": 0}), maniploco_agents.load("wholebody")
    observation, signals, history = env.reset(seed=0)[0], env.unwrapped.batch.task.signals, []
    for _ in range(60):
        observation = env.step(agent.predict(observation)[0])[0]
        history.append({name: values[0].copy() for name, values in vars(signals).items()})
    series = {name: np.array([row[name] for row in history]) for name in history[0]}
    last, data = history[-1], get_mujoco_env(env.unwrapped.batch)[1]
    feet = [data.geom(f"{leg}_foot/0").xpos for leg in ("FR", "FL", "RR", "RL")]
    np.testing.assert_allclose(last["foot_pos"], feet, atol=1e-9)
    np.testing.assert_allclose(last["joint_pos"], data.qpos[7:])
    np.testing.assert_allclose(last["base_ang_vel_b"], data.qvel[3:6], atol=1e-9)
    np.testing.assert_allclose(last["projected_gravity"], -data.body("trunk").xmat[6:], atol=1e-9)
    np.testing.assert_allclose(series["joint_acc"][1:], np.diff(series["joint_vel"], axis=0) * 50, atol=1e-9)
    np.testing.assert_array_equal(series["last_action"][1:], series["action"][:-1])
    touchdowns = np.argwhere(series["foot_touchdown_air_time"][10:]) + np.array([10, 0])
    assert len(touchdowns) > 8
    for step, foot in touchdowns:
        flight_steps = round(series["foot_touchdown_air_time"][step, foot] * 50)
        contacts = series["foot_contact"][max(step - flight_steps, 0) : step + 1, foot].tolist()
        assert contacts[1:] == [0] * (len(contacts) - 2) + [1]


@pytest.mark.parametrize("env_id", [LEGGED_V1, PICK, HUSKY])
def test_robot_state_matches_the_engine(make, env_id, engine):
    env = make(env_id, engine=engine)
    with pytest.raises(ResetNeeded):
        env.unwrapped.robot_state  # noqa: B018
    env.reset(seed=0)
    for action in actions(env.action_space, 3):
        env.step(action)
    state, robot = env.unwrapped.robot_state, env.unwrapped.robot
    link_pos, link_quat = get_engine_pose(env.unwrapped.batch, "wrist_3" if env_id == HUSKY else "hand")
    if env_id == HUSKY:
        assert 0.1 < np.linalg.norm(state["ee_pos"] - link_pos) < 0.4
    else:
        offset = Rotation.from_quat(link_quat, scalar_first=True).apply((0.093575, 0, 0))
        np.testing.assert_allclose(state["ee_pos"], link_pos + offset, atol=1e-5)
        assert abs(state["ee_quat"] @ link_quat) == pytest.approx(1) and robot.total_mass == pytest.approx(
            14.15, abs=0.01
        )
    assert len(robot.joint_names) == len(state["joint_torque"]) == len(robot.joint_pos_limits) == len(robot.kp)


def test_update_options_equals_making_with_those_keywords(make):
    changes = {
        "commands": {"vx": 0.25},
        "dynamics": {"payload": 2},
        "reward_weights": {"alive": 0, "needless_steps": -1},
    }
    updated = make(LEGGED_V1, 2, engine="mujoco", privileged=True, commands={"stand": 0})
    updated.reset(seed=1)
    updated.update_options(**changes)
    made = make(LEGGED_V1, 2, engine="mujoco", privileged=True, **changes | {"commands": {"stand": 0, "vx": 0.25}})
    assert is_equal(updated.reset(seed=0), made.reset(seed=0))
    action = actions(made.action_space, 1)[0]
    assert is_equal(result := updated.step(action), made.step(action))
    assert fields(made, result[0])["speed_command"][:, 0].tolist() == [0.25] * 2 and "reward/alive" not in result[4]


def test_update_options_keeps_potentials_and_refuses_bad_values(make):
    changed, plain = (make(LEGGED_V1, engine="mujoco") for _ in range(2))
    changed.reset(seed=0), plain.reset(seed=0)
    for keywords, message in (
        ({"pushes": 1, "reward_weights": {"alvie": 1}}, "did you mean 'alive'"),
        ({"reward_weights": {"alive": 5}, "commands": {"vx": [1, 0]}}, "reversed range"),
        ({"terrain": "rough"}, "unknown keyword for update_options 'terrain'"),
    ):
        with pytest.raises(ValueError, match=message):
            changed.unwrapped.update_options(**keywords)
    for action in actions(plain.action_space, 3):
        changed.unwrapped.update_options(reward_weights={"alive": 1})
        assert is_equal(changed.step(action), plain.step(action))


def test_update_options_through_sb3():
    envs = make_vec_env(HUSKY, 2, engine="mujoco", privileged=True)
    envs.env_method("update_options", desk_height=0.3)
    assert fields(envs.env, envs.reset(), "privileged")["desk_height"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("env_id", "keywords"),
    [
        (LEGGED, {"sensor_noise": 1, "action_delay": 0.05, "contact_faults": 1, "terrain": "rough"}),
        (WIPE, {}),
        (PICK, {"perception": "camera", "near": True}),
        (HUSKY, {"perception": "camera", "history": 2}),
    ],
)
def test_mujoco_continues_bit_for_bit_from_a_state(make, env_id, keywords):
    source, other = (make(env_id, 2, engine="mujoco", max_episode_steps=7, **keywords) for _ in range(2))
    source.reset(seed=0)
    sequence = actions(source.action_space, 10)
    for action in sequence[:4]:
        observation = source.step(action)[0]
    state = pickle.loads(pickle.dumps(source.get_state()))
    expected = [source.step(action) for action in sequence[4:]]  # through an autoreset
    for envs in (source, other):
        assert is_equal(envs.set_state(state), observation)
        assert is_equal([envs.step(action) for action in sequence[4:]], expected)


@pytest.mark.parametrize("env_id", [LEGGED_V1, WIPE, HUSKY])
def test_pybullet_continues_closely_from_a_state(make, env_id):
    envs = make(env_id, 4, num_workers=2)
    envs.reset(seed=0)
    action = {
        key: np.ones_like(value) if key == "gripper" else value / 5
        for key, value in actions(envs.action_space, 1)[0].items()
    }
    for _ in range(8):
        envs.step(action)
    state, poses = envs.get_state(), []
    for _ in range(3):
        for _ in range(3):
            envs.step(action)
        poses.append(np.hstack([envs.robot_state["ee_pos"], envs.robot_state["joint_pos"]]))
        envs.set_state(state)
    assert is_equal(poses[1], poses[2])
    np.testing.assert_allclose(poses[1], poses[0], atol=0.01)


def test_state_of_another_environment_is_refused(make):
    env = make(LEGGED_V1, engine="mujoco")
    env.reset(seed=0)
    with pytest.raises(ValueError, match="engine mujoco, and this environment has pybullet"):
        make(LEGGED_V1).unwrapped.set_state(env.unwrapped.get_state())


def test_command_term_is_drawn_each_period_and_scored_as_observed(make):
    maniploco_envs.register_command_term("wholebody", "level", lambda rng: rng.uniform(1, 2), width=1, period=0.06)
    maniploco_envs.register_reward_term("wholebody", "level", "locomotion", lambda s: s.level[:, 0])
    env = make(LEGGED_V1, engine="mujoco", command_terms=["level"], reward_weights={"level": 1})
    first, _ = env.reset(seed=0)
    state = env.unwrapped.get_state()
    results = [env.step(STAND) for _ in range(7)]
    observed = [float(each["level"][0]) for each in (first, *(result[0] for result in results))]
    assert [observed.index(value) for value in observed] == [0, 0, 0, 3, 3, 3, 6, 6]
    assert [result[4]["reward/level"] for result in results] == pytest.approx(observed[:-1])
    assert is_equal(first["state"], make(LEGGED_V1, engine="mujoco").reset(seed=0)[0]["state"])
    env.unwrapped.set_state(state)
    assert [float(env.step(STAND)[0]["level"][0]) for _ in range(7)] == observed[1:]
    env.unwrapped.set_command("level", [5])
    assert [env.step(STAND)[0]["level"][0] for _ in range(4)] == [5] * 4
    assert env.reset(seed=0)[0]["level"] == observed[0]


def test_event_term_edits_each_new_episode(make, engine):
    def lift(setup, generator):
        setup["base_pos"][2] = generator.uniform(1, 2)

    maniploco_envs.register_event_term("wholebody", "lift", lift)
    envs = make(LEGGED_V1, 2, engine=engine, event_terms=["lift"])
    heights = [envs.reset(seed=0) and envs.unwrapped.robot_state["base_pos"][:, 2].tolist() for _ in range(2)]
    assert heights[0] == heights[1] and len(set(heights[0])) == 2 and min(heights[0]) > 1
