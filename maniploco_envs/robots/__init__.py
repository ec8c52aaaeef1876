"""Each robot described once, as data. Both engines and the renderer build from these descriptions."""

from .config import ArmConfig, RobotConfig

__all__ = ["ArmConfig", "RobotConfig"]
