"""The colours and the light that every renderer shares."""

SKY_COLOUR = (226, 234, 243)
TILE_COLOURS = ((0.8, 0.82, 0.84, 1.0), (0.66, 0.69, 0.73, 1.0))
GROUND_TINT = (0.75, 0.79, 0.84)  # multiplies TILE_COLOURS, except in on-board images, so that grey robots stand out
LIGHT_ELEVATION = 1.0  # rad
LIGHT_AZIMUTH = 2.3  # rad to the left of the camera's heading, so that shadows fall beside the robot
