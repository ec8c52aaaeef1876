"""The ROS 2 nodes. docs/deployment.md lists their topics."""

import importlib.util

if importlib.util.find_spec("rclpy") is None:
    raise ModuleNotFoundError("the nodes need ROS 2: source its setup file, or pip install 'maniploco[ros]'")
