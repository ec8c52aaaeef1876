"""Runs an exported policy on a robot, with neither PyTorch nor a simulator. Only `ros` imports ROS 2."""
