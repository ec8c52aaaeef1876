"""The rendering process. It reads pickled requests until its input ends, and any failure ends it."""

import contextlib
import os
import pickle
import sys
from typing import Any


def serve_requests() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a driver's output must not be read as a reply

    def send_reply(reply: Any) -> None:
        pickle.dump(reply, replies)
        replies.flush()

    import mujoco  # loads the OpenGL library that MUJOCO_GL names

    from .scene import OpenGLScene, create_gl_context

    gl_context = create_gl_context()
    mujoco.MjrContext(mujoco.MjSpec().compile(), mujoco.mjtFontScale.mjFONTSCALE_50).free()  # checks the driver
    send_reply(None)

    scenes: dict[int, OpenGLScene] = {}
    with contextlib.suppress(EOFError, BrokenPipeError):
        while message := pickle.load(requests):
            request, open_scene_ids = message
            for scene_id in scenes.keys() - open_scene_ids:
                scenes.pop(scene_id).close()
            if request.description:
                scenes[request.scene_id] = OpenGLScene(request.description)
            send_reply(scenes[request.scene_id].render_frame(request))
    for scene in scenes.values():
        scene.close()
    gl_context.free()


if __name__ == "__main__":
    serve_requests()
