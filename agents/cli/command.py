"""The base class of commands, and the options that several commands share.

A command is a keyword-only dataclass. Each field is an option, and the field's docstring is its help.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from tyro.conf import Positional

from .arguments import EnvOption, describe_value, merge_env_option


@dataclass(kw_only=True)
class Command(ABC):
    imports: Annotated[tuple[str, ...], describe_value("MODULE [MODULE ...]")] = ()
    """Modules that register your own tasks, robots or terms."""

    @abstractmethod
    def run(self) -> int | None:
        """Do the work, and return the exit status if it is not 0. Import slow libraries here, so that help is quick."""

    @property
    def names_user_code(self) -> bool:
        """Whether a module may have to be found in the working directory."""
        values = (vars(self).get(name) for name in ("algo", "algos", "task", "callbacks"))
        return bool(self.imports) or any(":" in str(value) for value in values)


@dataclass(kw_only=True)
class EnvCommand(Command):
    env: EnvOption = ()

    @property
    def env_keywords(self) -> dict[str, Any]:
        return merge_env_option(self.env)


@dataclass(kw_only=True)
class PolicyCommand(Command):
    policy: Positional[str]
    """A task name, for its shipped policy; a run's directory; a checkpoint file; or `controller`."""
    algo: Annotated[str | None, describe_value("package:Class")] = None
    """Allow the code of an external agent to run."""
    task: Annotated[str | None, describe_value("TASK")] = None
    """For a checkpoint file that does not record its environment."""
    checkpoint: Literal["last", "best"] = "last"
    """Of a run: its last, or the one with the highest score in its own evaluations."""

    def load_policy(self) -> Any:
        from ..inference.loading import load

        return load(self.policy, self.algo, self.task, self.checkpoint)
