"""Runs an exported policy on the task's observation buffer."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..core.fields import HISTORY, PRIVILEGED
from ..core.observations import ObservationManager
from ..onnx_session import open_session
from ..robots.serialization import deserialize_quadruped
from ..tasks.legged.terrain_observations import HEIGHT_SCAN
from .metadata import FORMAT, build_task, describe_layout

ENV_IDS = np.arange(1)


class ExportedPolicy:
    """Fill `observation_buffer` with the task's on-board code, then call `compute_action`."""

    def __init__(self, path: str | Path) -> None:
        self._session = open_session(Path(path))
        model_metadata = self._session.get_modelmeta()
        if model_metadata.producer_name != "maniploco" or "task" not in model_metadata.custom_metadata_map:
            raise ValueError(f"{path} is not a policy that `maniploco export` wrote for one of its tasks")
        self.metadata: dict[str, Any] = {
            key: json.loads(text) for key, text in model_metadata.custom_metadata_map.items()
        }
        if self.metadata["format"] > FORMAT:
            raise ValueError(f"{path} was exported by a newer maniploco; upgrade this one")
        self._input_shapes = {each.name: each.shape for each in self._session.get_inputs()}
        if PRIVILEGED in self._input_shapes:
            raise ValueError(f"{path} reads privileged observations, which no robot can sense")
        env_keywords = self.metadata["env_keywords"]
        if description := self.metadata.get("robot_description"):
            env_keywords = env_keywords | {"robot": deserialize_quadruped(description)}
        self.task = build_task(self.metadata["task"], env_keywords)
        for key, expected in json.loads(json.dumps(describe_layout(self.task, self._input_shapes))).items():
            if self.metadata[key] != expected:
                raise ValueError(f"the {key} of {path} are not this maniploco's; export the policy again with it")
        if unknown_keys := self._input_shapes.keys() - ({HISTORY, *self.task.observation_groups} - {HEIGHT_SCAN}):
            raise ValueError(f"{path} reads {sorted(unknown_keys)}, which the robot's node does not provide")
        self._observations = ObservationManager(self.task, self._input_shapes.get(HISTORY, (0, 0))[1], privileged=False)
        self.observation_buffer = self.task.observation_buffers[0].records[0]

    def compute_action(self, is_first_step: bool) -> np.ndarray:
        """Return the packed action. `is_first_step` resets the observation history."""
        self._observations.update(ENV_IDS, is_first_step)
        inputs = {key: self._observations.arrays[key] for key in self._input_shapes}
        outputs = self._session.run([group.name for group in self.task.action_groups], inputs)
        parts = (
            2 * part - 1 if group.is_binary else part[0]
            for group, part in zip(self.task.action_groups, outputs, strict=True)
        )
        return np.concatenate(list(parts), dtype=float)
