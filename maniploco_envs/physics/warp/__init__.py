"""The engine `warp`: MuJoCo Warp, on an NVIDIA GPU or on the CPU."""
