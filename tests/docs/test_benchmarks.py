"""The measurement code behind docs/results.md."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import soak
import throughput


def test_soak_counts_its_steps_and_finds_no_fault():
    row = soak.run_soak("wholebody", "mujoco", None, steps=600, seed=0)
    assert (row["steps"], row["non_finite"], row["outside_space"]) == (640, 0, 0)  # 10 steps of 64 environments


def test_interleaved_ratio_is_unaffected_by_a_slowdown(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(throughput, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))

    @contextmanager
    def open_case(duration):
        def work():
            clock.seconds += duration * (1 if clock.seconds < 8 else 2)

        yield work, 10

    rates = throughput.measure_interleaved({"fast": lambda: open_case(0.001), "slow": lambda: open_case(0.004)}, 10)
    assert 5000 < rates["fast"] < 10_000 and rates["fast"] / rates["slow"] == pytest.approx(4, rel=0.05)
