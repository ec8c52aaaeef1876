"""A validated dataclass turns pydantic's errors into one line with the key, the value and the valid values."""

import dataclasses
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
import pytest

from maniploco_envs import validation
from maniploco_envs.validation import Bounds, Check, Fraction, UsageError


@validation.validated_dataclass
class Options:
    count: Annotated[int, Bounds(1, 9)] | None = None
    mode: Literal["fast", "exact"] = "fast"
    is_on: bool = False
    gains: float | Sequence[float] = 1.0
    weights: Mapping[str, Fraction] = dataclasses.field(default_factory=dict)
    speed: Annotated[float | list[float], Check(validation.check_interval, 0, 3)] = 0.0


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"count": 10}, "count must be between 1 and 9, not 10"),
        ({"count": "3"}, "count must be a whole number, not '3'"),
        ({"count": True}, "count must be a whole number, not True"),
        ({"mode": "exatc"}, "unknown mode 'exatc' (did you mean 'exact'?); valid: exact, fast"),
        ({"is_on": 1}, "is_on must be true or false, not 1"),
        ({"gains": "high"}, "gains must be a finite number or a list, not 'high'"),
        ({"gains": [1, np.nan]}, "gains[1] must be a finite number, not nan"),
        ({"weights": 3}, "weights must be a table of keys and values, not 3"),
        ({"weights": {"alive": 2}}, "weights.alive must be between 0 and 1, not 2"),
        ({"speed": [2, 1]}, "speed has a reversed range: [2, 1] must be [low, high]"),
        (
            {"sped": 1},
            "unknown keyword 'sped' (did you mean 'speed'?); valid: count, gains, is_on, mode, speed, weights",
        ),
    ],
)
def test_invalid_value_is_explained(kwargs, message):
    with pytest.raises(UsageError) as error:
        Options(**kwargs)
    assert str(error.value).removesuffix(".0") == message


def test_numpy_numbers_are_accepted_and_copies_are_validated():
    options = Options(count=np.int64(3), gains=(np.float32(0.5), 2))
    assert type(options.count) is int and pickle.loads(pickle.dumps(options)) == options
    with pytest.raises(UsageError, match="count must be between"):
        dataclasses.replace(options, count=0)
    with pytest.raises(UsageError, match="count must be between"):
        Options(0)


def test_standard_dataclass_keeps_the_validation_of_its_base():
    @dataclasses.dataclass(frozen=True)
    class Extended(Options):
        mode: str = "mine"
        extra: int = 0

    assert validation.build_dataclass(Extended, {"mode": "other", "extra": 1}).mode == "other"
    with pytest.raises(UsageError, match="count must be between"):
        validation.replace_fields(Extended(), {"count": 0})


def test_importing_the_package_does_not_import_pydantic():
    subprocess.run(
        [sys.executable, "-c", "import sys, maniploco_envs; sys.exit('pydantic' in sys.modules)"], check=True
    )
