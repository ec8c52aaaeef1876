"""Every kind of algorithm trains, resumes, scores and plays through the command, on equal terms."""

import json
import shlex
import sys
import threading

import numpy as np
import pytest
import torch
from helpers import HUSKY, assert_usage_error
from stable_baselines3 import PPO

import maniploco_agents
import maniploco_envs
from maniploco_agents.runs.checkpoint import Checkpoint
from maniploco_agents.runs.config import resolve
from maniploco_agents.runs.directory import Run
from maniploco_agents.training import trainer
from maniploco_envs.tasks.husky.task import HuskyPick

ON_POLICY = "n_steps = 8"
MINIBATCHES = "n_steps = 8, batch_size = 8"
OFF_POLICY = "learning_starts = 8, batch_size = 8, buffer_size = 200, policy_kwargs = { net_arch = [8] }"
BOX_ALGORITHMS = {
    "stable_baselines3:A2C": ON_POLICY,
    "stable_baselines3:PPO": MINIBATCHES,
    "stable_baselines3:DDPG": OFF_POLICY,
    "stable_baselines3:SAC": OFF_POLICY,
    "stable_baselines3:TD3": OFF_POLICY,
    "sb3_contrib:ARS": "n_delta = 2",
    "sb3_contrib:CrossQ": OFF_POLICY,
    "sb3_contrib:RecurrentPPO": MINIBATCHES,
    "sb3_contrib:TQC": OFF_POLICY,
    "sb3_contrib:TRPO": MINIBATCHES,
}


class OffsetPPO(PPO):
    """Its constructor needs the environment, and its `predict` needs state that it learned outside the policy."""

    def __init__(self, policy, env, **kwargs):
        super().__init__(policy, env, **kwargs)
        self.offset = np.zeros(env.action_space.shape)
        self.head = torch.nn.Linear(1, 1)

    def train(self):
        self.offset += 0.25
        self.head.bias.data.fill_(0.125)

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return np.tile(self.offset + self.head.bias.item(), (len(observation), 1)), None


class FixedSettingsPPO(PPO):
    """It takes no further keywords, so it saves itself."""

    def __init__(self, policy, env, seed=None):
        super().__init__(policy, env, seed=seed)


@pytest.fixture
def train(cli, tmp_path):
    """Train the Husky on two environments, into tmp_path / "run"."""

    def train(algo, settings, *options):
        (config := tmp_path / "config.toml").write_text(f"num_envs = 2\nsettings = {{ {settings} }}")
        task = ("husky", "--engine", "mujoco", "--env", "max_episode_steps=3")
        return cli("train", *task, "--algo", algo, "--config", config, "--out", tmp_path / "run", *options)

    return train


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path / "run")


@pytest.mark.parametrize("algo", BOX_ALGORITHMS)
def test_box_algorithm_trains_resumes_scores_and_plays(cli, train, run, algo):
    assert train(algo, BOX_ALGORITHMS[algo], "--steps", 32)[0] == 0
    first = Checkpoint.read(run.checkpoint)
    assert cli("train", "husky", "--algo", algo, "--out", run.path, "--resume", "--steps", 64)[0] == 0
    second = Checkpoint.read(run.checkpoint)
    assert (first.steps, second.steps, run.read_progress()[-1]["step"]) == (32, 64, 64)
    assert 0 < first.counters["_n_updates"] < second.counters["_n_updates"]
    options = (run.path, "--algo", algo, "--engine", "mujoco", "--json")
    assert json.loads(cli("eval", *options, "--episodes", 3)[1])["episode_length"] == 3
    assert json.loads(cli("play", *options)[1])["episode_length"] == 3


def test_ars_resumes_from_its_weights(train, run):
    train("sb3_contrib:ARS", "n_delta = 2", "--steps", 32)
    model = maniploco_agents.load(run.path, "sb3_contrib:ARS").model
    assert model.weights.any() and model.weights.equal(torch.nn.utils.parameters_to_vector(model.policy.parameters()))


def test_recurrent_policy_is_scored_with_its_state(train, run, make):
    train("sb3_contrib:RecurrentPPO", MINIBATCHES, "--steps", 16)
    agent, env = maniploco_agents.load(run.path, "sb3_contrib:RecurrentPPO"), make(HUSKY, engine="mujoco")
    returns = {}
    for keeps_state in (True, False):
        returns[keeps_state] = 0
        for seed in (0, 1):
            observation, state = env.reset(seed=seed)[0], None
            for _ in range(3):
                action, state = agent.model.predict(observation["state"], state if keeps_state else None, None, True)
                observation, reward, *_ = env.step(agent.packing.unpack(action))
                returns[keeps_state] += reward / 2
    score = maniploco_agents.evaluate(agent, 2, engine="mujoco")["return"]
    assert abs(score - returns[True]) < 0.01 * abs(score - returns[False])


def test_subclass_is_scored_through_its_predict_with_its_own_state(cli, train, run, make):
    algo = "test_algorithms:OffsetPPO"
    train(algo, MINIBATCHES, "--steps", 32)
    action = maniploco_agents.load(run.path, algo).predict(make(HUSKY, engine="mujoco").reset(seed=0)[0])[0]
    assert action["arm"].tolist() == [2 * 0.25 + 0.125] * 3
    assert assert_usage_error(
        cli("export", run.path, "--algo", algo, "--out", run.path / "policy.onnx"), "`predict` of its own"
    )


@pytest.mark.parametrize(("task", "engine"), [("wholebody", "mujoco"), ("wholebody", "pybullet"), ("husky", "mujoco")])
def test_external_agent_gets_the_default_training_task(task, engine):
    train_env = resolve(task, algo="package:Agent", engine=engine).train_env
    assert train_env and train_env == resolve(task, engine=engine).train_env


def test_rollout_cannot_exceed_the_budget(train, run):
    status, _, error = train("stable_baselines3:PPO", "n_steps = 16, batch_size = 8", "--steps", 40)
    assert status == 0 and "of 40 steps" in error and run.read_progress()[-1]["step"] == 40


@pytest.mark.parametrize(
    ("algo", "settings", "minimum"),
    [
        ("ppo", "n_steps = 16, batch_size = 8", 32),
        ("unified-ppo", "n_steps = 12", 24),
        ("td3", "learning_starts = 20, buffer_size = 100", 22),
        ("test_algorithms:FixedSettingsPPO", "", 4096),
    ],
)
def test_budget_below_one_update_is_refused_with_the_minimum(train, run, algo, settings, minimum):
    assert (
        assert_usage_error(train(algo, settings, "--steps", minimum - 2), f"--steps {minimum} ")
        and not run.path.exists()
    )
    if minimum < 100:
        assert train(algo, settings, "--steps", minimum)[0] == 0
        assert Checkpoint.read(run.checkpoint).counters["_n_updates"] > 0


@pytest.mark.parametrize(
    ("algo", "settings", "budget"),
    [("sb3_contrib:ARS", "", ("--steps", 8)), ("ppo", "n_steps = 50_000", ("--minutes", 0.001))],
)
def test_run_without_an_update_saves_no_policy(train, run, algo, settings, budget):
    status, _, error = train(algo, settings, *budget)
    assert status == 1 and "made no update" in error and not run.checkpoint.exists()


def test_non_finite_weights_are_not_saved_or_exported(cli, train, run):
    settings = "n_steps = 8, batch_size = 16, n_epochs = 1"
    with pytest.warns(RuntimeWarning):
        status, _, error = train("ppo", settings, "--steps", 16, "--env", 'reward_weights={"reach": 1e60}')
    assert status == 1 and "'log_std' is not finite" in error and not run.checkpoint.exists()

    run.record.unlink(), run.progress.unlink()
    shipped = Run.find("husky")
    run.record.write_bytes(shipped.record.read_bytes())
    checkpoint = Checkpoint.read(shipped.checkpoint)
    checkpoint.parameters["policy"]["action_net.bias"] *= np.nan
    checkpoint.write(run.checkpoint)
    assert assert_usage_error(
        cli("export", run.path, "--out", run.path / "policy.onnx"), "'action_net.bias' is not finite"
    )


def test_resume_with_steps_replaces_a_time_budget(cli, train, run):
    assert train("ppo", MINIBATCHES, "--minutes", 0.01)[0] == 0
    steps = Checkpoint.read(run.checkpoint).steps
    resume = ("train", "husky", "--out", run.path, "--resume")
    assert "Nothing to train" in cli(*resume)[2]
    assert assert_usage_error(cli(*resume, "--minutes", 0.002), "--minutes above")
    assert cli(*resume, "--steps", steps + 32)[0] == 0 and Checkpoint.read(run.checkpoint).steps == steps + 32
    assert assert_usage_error(cli(*resume, "--minutes", 5), f"--steps above {steps + 32}")


def test_resume_imports_no_code_from_the_record(cli, train, run, monkeypatch):
    train("ppo", MINIBATCHES, "--steps", 16)
    (run.path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(run.path)
    run.record.write_text(run.record.read_text().replace('"ppo"', '"planted:Agent"'))
    assert assert_usage_error(
        cli("train", "husky", "--out", run.path, "--resume", "--steps", 32), "pass --algo planted:Agent"
    )
    assert "planted" not in sys.modules


def test_resume_keeps_the_logs_of_a_run_without_checkpoint(train, run):
    train("ppo", MINIBATCHES, "--steps", 32)
    logs = run.progress.read_bytes()
    run.checkpoint.unlink()
    assert (
        assert_usage_error(train("ppo", MINIBATCHES, "--steps", 16, "--resume"), "--force")
        and run.progress.read_bytes() == logs
    )
    assert train("ppo", MINIBATCHES, "--steps", 16, "--resume", "--force")[0] == 0


def test_printed_resume_command_runs(cli, train, tmp_path, monkeypatch):
    def request_stop(event):
        event.set()
        return threading.Lock()  # any context manager

    directory = tmp_path / "my run; it's $HOME"
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "defer_interrupts", request_stop)
        status, _, error = train("sb3_contrib:TRPO", MINIBATCHES, "--steps", 16, "--out", directory)
    program, *arguments = shlex.split(error.partition("Continue with: ")[2])
    assert (status, program) == (130, "maniploco")
    assert cli(*arguments)[0] == 0 and Checkpoint.read(Run(directory).checkpoint).steps == 16


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("policy.onnx", "export husky --out"),
        ("clip.gif", "play husky --json --env max_episode_steps=1 --video"),
        ("record.csv", "play wholebody --json --replay path.csv --record"),
    ],
)
def test_output_file_is_replaced_only_with_force(cli, tmp_path, monkeypatch, name, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "path.csv").write_text("t,x,y,z\n0,0.45,0,0.3\n0.04,0.45,0,0.3\n")
    (path := tmp_path / name).write_bytes(b"mine")
    assert assert_usage_error(cli(*command.split(), name), "--force") and path.read_bytes() == b"mine"
    assert cli(*command.split(), name, "--force")[0] == 0 and len(path.read_bytes()) > 100


@pytest.mark.parametrize("env", [(), ("history=2",), ('images=["wrist"]', "image_width=16", "history=2")])
def test_ignored_inputs_mask_the_named_fields_only(train, run, make, env):
    train("ppo", f"{MINIBATCHES}, ignored_inputs = ['arm_joint_pos']", "--steps", 16, *(("--env", *env) if env else ()))
    agent = maniploco_agents.load(run.path)
    observation = make(HUSKY, engine="mujoco", **agent.env_kwargs).reset(seed=0)[0]
    names = np.repeat(*zip(*((field.name, field.width) for field in HuskyPick.groups["state"]), strict=True))

    def is_read(key, is_changed):
        changed = observation | {key: observation[key] + is_changed}
        return not np.array_equal(agent.predict(changed)[0]["arm"], agent.predict(observation)[0]["arm"])

    for key in observation.keys() & {"state", "history"}:
        is_ignored = (names == "arm_joint_pos")[: observation[key].shape[-1]]
        assert not is_read(key, is_ignored) and is_read(key, ~is_ignored)
    assert agent.model.policy.features_extractor.normalizer.mask[-1] == 1 or "wrist" not in str(env)


def test_presets_are_chosen_by_exact_task_name(monkeypatch):
    monkeypatch.setitem(maniploco_envs.registry._TASK_NAMES, HUSKY, "husky-door")
    assert resolve(HUSKY).algo == "unified-ppo" and resolve(HUSKY).train_env == {}


def test_error_in_user_code_keeps_its_traceback(cli):
    maniploco_envs.register_termination_term("husky", "broken", lambda s: np.zeros(2) + np.zeros(3))
    with pytest.raises(ValueError, match="broadcast"):
        cli("eval", "husky", "--engine", "mujoco", "--episodes", 1, "--env", 'termination_terms=["broken"]')
