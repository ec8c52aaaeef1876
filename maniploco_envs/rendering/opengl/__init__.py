"""MuJoCo's OpenGL renderer. It runs in a child process, so that a faulty driver cannot crash or hang the caller."""
