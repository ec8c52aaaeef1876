"""A robot of your own: Unitree's A1, from the URDF that comes with PyBullet, with the WidowX on its back.

maniploco train wholebody --engine mujoco --imports a1 --env robot=a1 --out runs/a1
"""

from pathlib import Path

import pybullet_data

import maniploco_envs
from maniploco_envs.robots.urdf import read_quadruped

A1 = read_quadruped(
    Path(pybullet_data.getDataPath(), "a1", "a1.urdf"),
    feet=("FR_toe", "FL_toe", "RR_toe", "RL_toe"),
    stance=(-0.1, 0.75, -1.45, 0.1, 0.75, -1.45) * 2,
    arm_mount=(0.03, 0.0, 0.057),
)
maniploco_envs.register_robot("a1", A1)
