"""HuskyTransport. It takes the robot, the actions and the perception of `tasks/husky/`."""
