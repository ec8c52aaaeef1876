"""Estimates the poses of objects, AprilTags and the camera from images. It needs no simulator."""
