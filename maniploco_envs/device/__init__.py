"""Steps a task on the device of the engine "warp", with tensors in and out and no host synchronization."""
