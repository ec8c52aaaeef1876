"""Jobs for the legged robot with its gripper: one short file each, over `job.py`."""
