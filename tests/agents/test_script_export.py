"""An exported script gives the loaded agent's actions in ONNX Runtime."""

import itertools
import json
import math
import random
from functools import partial

import numpy as np
import onnx
import pytest

import maniploco_agents
from maniploco_agents.inference.export import convert_policy, export
from maniploco_agents.inference.script_export import build_script_model
from maniploco_agents.inference.transpiler.generators import advance_generator
from maniploco_agents.inference.transpiler.graph import GraphBuilder, unpack_columns
from maniploco_agents.inference.transpiler.scalars import StateVariable
from maniploco_agents.inference.transpiler.values import to_object_dtype
from maniploco_agents.scripted import ScriptedAgent
from maniploco_envs.commanding.scripts import SCRIPTS
from maniploco_envs.onnx_session import create_session

ACTION_TOLERANCE = 2e-3
SIGNALS = np.dtype([("inputs", "f8", 3), ("outputs", "f8", 2)])


@pytest.fixture(scope="module")
def tracking_policy():
    return maniploco_agents.load("wholebody-terrain")


@pytest.fixture(scope="module")
def tracking_model(tracking_policy):
    return convert_policy(tracking_policy)


def run_exported_script(session, agent, envs, max_step_count):
    """Step `envs` with the session's actions, which must be the agent's. Yield each action and step result."""
    *observation_inputs, state_input = session.get_inputs()
    observation, state = envs.reset(seed=0)[0], np.zeros((envs.num_envs, state_input.shape[1]))
    for _ in range(max_step_count):
        inputs = {each.name: observation[each.name] for each in observation_inputs} | {"script_state": state}
        *outputs, state = session.run([*envs.single_action_space, "next_script_state"], inputs)
        action = dict(zip(envs.single_action_space, outputs, strict=True))
        for name, expected in agent.predict(observation)[0].items():
            np.testing.assert_allclose(action[name], expected, rtol=0, atol=ACTION_TOLERANCE, strict=True)
        observation, _, terminated, truncated, info = envs.step(action)
        yield action, terminated | truncated, info


@pytest.mark.parametrize("name", SCRIPTS)
def test_exported_script_completes_its_job(make, tracking_policy, tracking_model, name):
    agent = ScriptedAgent(name, SCRIPTS[name], tracking_policy)
    session = create_session(build_script_model(agent, tracking_model).SerializeToString())
    steps = run_exported_script(session, agent, make(agent.config.env_id, 2, engine="mujoco"), 1000)
    action, has_ended, info = next(step for step in steps if step[1].any())
    if name == "legged-throw":  # this tracking policy often misses the bin
        assert not action["gripper"][has_ended].any()
    else:
        assert info["is_success"][has_ended].all()
    assert len(list(itertools.islice(steps, 5))) == 5  # one script restarts, and the other continues


def test_export_command_writes_a_shipped_script(cli, make, tmp_path):
    path = tmp_path / "press.onnx"
    assert cli("export", "legged-press", "--out", path)[0] == 0
    onnx.checker.check_model(path, full_check=True)
    session, agent = create_session(path), maniploco_agents.load("legged-press")
    assert json.loads(session.get_modelmeta().custom_metadata_map["task"]) == "legged-press"
    envs = make("maniploco/LeggedPress-v0", 1, engine="mujoco")
    assert len(list(run_exported_script(session, agent, envs, 20))) == 20


def test_export_includes_the_controller_and_the_bound_action_mode(make, tmp_path):
    envs = make("maniploco/LeggedPick-v1", 2, engine="mujoco", controller="residual", arm_action="position")
    agent = ScriptedAgent("legged-pick", SCRIPTS["legged-pick"], maniploco_agents.load("controller")).bind(envs)
    export(agent, path := tmp_path / "pick.onnx")
    session = create_session(path)
    keywords = json.loads(session.get_modelmeta().custom_metadata_map["env_keywords"])
    assert (keywords["controller"], keywords["arm_action"]) == ("residual", "position")
    assert len(list(run_exported_script(session, agent, envs, 60))) == 60


def accumulate_until(signals, total, get_limit):
    for step in range(round(4 * abs(signals["inputs"][2])) + 1):
        total[0] += signals["inputs"][0] * step
        signals["outputs"] = total
        yield
        if total[0] > get_limit():
            return
    total[1] -= 1


def run_nested_loops(signals):
    inputs, total, has_reversed = signals["inputs"], np.zeros(2), False
    alias = total
    for limit, (gain, offset) in itertools.cycle([(0.5, (1, 2)), (-0.5, (3, 4)), (2.0, (5, 6))]):
        yield
        if inputs[1] > 0.5 and not has_reversed:
            has_reversed = True
            continue
        yield from accumulate_until(signals, total, partial(min, limit, inputs[0] + 1))
        alias[int(inputs[0] > 0)] += gain * math.atan2(inputs[1], inputs[2]) + offset % 4
        while (margin := inputs[1] - 0.3) > 0:
            signals["outputs"][1] = margin if has_reversed else np.interp(inputs[0], (-1, 0, 0.5), (2, 0, 1))
            yield
        if inputs[2] > 0.9:
            break
    signals["outputs"] = -1


def test_generator_translation_matches_python():
    builder, symbolic = GraphBuilder({"inputs": (4,)}), np.zeros(1, to_object_dtype(SIGNALS))
    *symbolic["inputs"][0], should_restart = unpack_columns(builder.inputs["inputs"], 4)[0]
    symbolic["outputs"][0] = variables = [StateVariable(), StateVariable()]
    advance_generator(run_nested_loops, symbolic[0], [symbolic], should_restart)
    for variable, value in zip(variables, symbolic["outputs"][0], strict=True):
        variable.next_value = value
    outputs = builder.pack_columns(symbolic["outputs"][0], np.float64), np.float64, (2,)
    session = create_session(builder.build_model({"outputs": outputs}).SerializeToString())

    rng, signals, generators = np.random.default_rng(0), np.zeros(20, SIGNALS), {}
    state, finished_count = np.zeros((len(signals), session.get_inputs()[1].shape[1])), 0
    for step in range(100):
        inputs = np.column_stack([rng.uniform(-1, 1, (20, 3)), rng.random(20) < 0.02]).astype(np.float32)
        signals["inputs"] = inputs[:, :3]
        for index, record in enumerate(signals):
            if step == 0 or inputs[index, 3]:
                generators[index] = run_nested_loops(record)
            else:
                finished_count += next(generators[index], True) is True
        actual, state = session.run(None, {"inputs": inputs, "script_state": state})
        np.testing.assert_allclose(actual, signals["outputs"], atol=1e-4)
    assert finished_count > 0


def sample_speed(pilot):
    pilot.request["vx"] = random.random()
    yield


def wait_without_yield(pilot):
    yield
    while pilot.seen["target"][0] > 1:
        pilot.request["vx"] = 0.5


def choose_view(pilot):
    point = pilot.seen["target"] if pilot.seen["elapsed"] > 1 else pilot.seen["hand_pos"]
    yield
    pilot.hand(point, 0.0)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (sample_speed, r"Random.random is not supported \(line \d+: pilot.request"),
        (wait_without_yield, "a loop must yield in each iteration"),
        (choose_view, "the identity of .* depends on the observation"),
    ],
)
def test_unsupported_script_is_refused(tracking_policy, tracking_model, script, message):
    with pytest.raises(ValueError, match=message):
        build_script_model(ScriptedAgent("legged-press", script, tracking_policy), tracking_model)
