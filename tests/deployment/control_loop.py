"""A controller connected to its simulated robot, on a simulated clock and without ROS."""

from maniploco_envs.deployment.controller import ControllerConfig
from maniploco_envs.deployment.husky import HuskyController
from maniploco_envs.deployment.odometry import ODOMETRY_RATE
from maniploco_envs.deployment.policy import ExportedPolicy
from maniploco_envs.deployment.quadruped import QuadrupedController
from maniploco_envs.deployment.simulated_robots import RATE, SimulatedHusky, SimulatedQuadruped


class ControlLoop:
    """The inputs named in `muted_inputs` are not delivered. `get_contacts` and `object_delay` corrupt theirs."""

    def __init__(self, path, seed=0, env_keywords=None, **config):
        policy = ExportedPolicy(path)
        self.is_husky = policy.metadata["task"] == "husky"
        if self.is_husky:
            self.robot = SimulatedHusky(seed, **env_keywords or {})
            self.controller = HuskyController(policy, ControllerConfig(**config))
            self.get_contacts = lambda: self.robot.sensors["finger_contact"]
        else:
            self.robot = SimulatedQuadruped(seed, **{"dynamics": "nominal"} | (env_keywords or {}))
            self.controller = QuadrupedController(policy, ControllerConfig(**config))
            self.get_contacts = lambda: self.robot.contacts
        self.muted_inputs, self.twist, self.is_stop_pressed, self.object_delay = set(), (0.5, 0.0), False, 0
        self.commands, self.last_output, self.tick_count, self.detections = [], None, 0, []
        self.sideways_speed = 0.0
        self.close = self.robot.batch.close

    @property
    def now(self):
        return self.robot.steps / RATE

    def deliver_inputs(self):
        robot, controller, now = self.robot, self.controller, self.now
        joints = (robot.joint_names[::-1], robot.state["joint_pos"][::-1], robot.state["joint_vel"][::-1])
        inputs = {  # each with its rate in Hz
            "joints": (RATE, lambda: controller.read_joints(*joints, now)),
            "emergency stop": (10, lambda: controller.read_emergency_stop(self.is_stop_pressed, now)),
            "imu": (RATE, lambda: controller.read_imu(robot.base[1], robot.angular_velocity, now)),
            "contact": (RATE, lambda: controller.read_contacts(self.get_contacts(), now)),
        }
        if self.is_husky:
            self.detections.append((robot.sensors["object_in_base"].copy(), now))
            odometry = (sum(robot.wheel_pose, ()), *robot.wheel_twist)
            inputs["odometry"] = ODOMETRY_RATE, lambda: controller.read_odometry(*odometry, now, now)
            inputs["object"] = 10, lambda: controller.read_object(*self.detections[-1 - self.object_delay :][0], now)
        else:
            inputs["twist"] = RATE, lambda: controller.read_twist(*self.twist, now, self.sideways_speed)
            inputs["odometry"] = RATE, lambda: controller.read_odometry(sum(robot.base, ()), now)
        for name, (rate, deliver) in inputs.items():
            if name not in self.muted_inputs and robot.steps % (RATE // rate) == 0:
                deliver()

    def run(self, seconds):
        """Return the ground truth after each step."""
        ground_truths = []
        for _ in range(round(seconds * RATE)):
            self.robot.step()
            self.deliver_inputs()
            while (tick_time := self.tick_count / self.controller.rate) <= self.now:
                self.tick_count += 1
                self.last_output = command = self.controller.tick(tick_time)
                if command is not None:
                    self.commands.append(command)
                    if self.is_husky:
                        self.robot.apply_command(**command._asdict())
                    else:
                        self.robot.apply_command(command)
            ground_truths.append(self.robot.get_ground_truth())
        return ground_truths

    def enable(self):
        self.run(0.2)
        assert self.controller.enable(self.now) == ""

    def start(self):
        """Enable the controller, and run until the robot is moving."""
        self.enable()
        self.run(0.8 if self.is_husky else 4)
        assert self.controller.state == "running" and self.robot.get_ground_truth()["speed"] > 0.2

    def run_until_stopped(self, timeout):
        """Return the seconds that passed."""
        start_time = self.now
        while self.controller.is_moving and self.now < start_time + timeout:
            self.run(1 / RATE)
        return self.now - start_time

    def is_halted(self):
        """Return whether the last command that was sent is the halt command."""
        command = self.commands[-1]
        if self.is_husky:
            return command == (0.0, 0.0, None, None)
        return not command.kp[6:].any() and command.kd.all() and command.kp[:6].all()
