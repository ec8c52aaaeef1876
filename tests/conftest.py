import gc
import signal
from contextlib import ExitStack, closing

import gymnasium as gym
import pytest
from hypothesis import settings

import maniploco_envs
from maniploco_agents.cli import main
from maniploco_envs.physics.pybullet.client import pb
from maniploco_envs.tasks.husky.task import HuskyPick
from maniploco_envs.tasks.wholebody.task import WholeBodyTracking

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # at the default, garbage collection takes 5 to 8% of the tests' time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN, and tests send Ctrl-C


@pytest.fixture(scope="session", autouse=True)
def empty_default_client():
    """Reserve client 0, PyBullet's default, so that a call without a client id cannot reach an environment."""
    client = pb.connect(pb.DIRECT)
    yield
    assert client == 0 and pb.getNumBodies() == 0


@pytest.fixture(autouse=True)
def isolated_terms(monkeypatch):
    """Terms that a test registers are removed afterwards."""
    for task_class in (WholeBodyTracking, HuskyPick):
        for name in ("rewards", "observations", "terminations", "commands", "events"):
            monkeypatch.setattr(task_class, f"registered_{name}", {})


@pytest.fixture(params=["pybullet", "mujoco"])
def engine(request):
    return request.param


@pytest.fixture(params=["wholebody", "husky"])
def task(request):
    return request.param


@pytest.fixture
def make():
    """Return a factory that calls gym.make, or gym.make_vec if given `num_envs`, and closes after the test."""
    with ExitStack() as stack:

        def make(env_id, num_envs=None, **kwargs):
            env = gym.make(env_id, **kwargs) if num_envs is None else gym.make_vec(env_id, num_envs, **kwargs)
            return stack.enter_context(closing(env))

        yield make


@pytest.fixture
def make_task(make, task, engine):
    entry = maniploco_envs.TASKS[task]

    def make_task(num_envs=None, flat=False, **kwargs):
        return make(entry.flat_id if flat else entry.id, num_envs, engine=engine, **kwargs)

    return make_task


@pytest.fixture
def cli(capfd):
    """Run the command in this process; returns (status, standard output, standard error)."""

    def cli(*args):
        capfd.readouterr()
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return cli


@pytest.fixture
def tiny(tmp_path):
    """The arguments of a UnifiedPPO run that takes a second."""
    config = tmp_path / "tiny.toml"
    config.write_text(
        'algo = "unified-ppo"\nnum_envs = 2\n[settings]\nn_steps = 16\nn_minibatches = 2\nmixing_steps = 1000\n'
        "regularization_start = 0\nregularization_end = 1000\nregularization = 0.1\n"
    )
    return ["--config", config, "--out", tmp_path / "run"]
