"""Configures the middleware's discovery and transports. Call these functions before `rclpy.init`."""

import os
from pathlib import Path

from rclpy.utilities import get_rmw_implementation_identifier

RANGE_VARIABLE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
PEER_VARIABLES = (PROFILE_VARIABLE, "FASTDDS_DEFAULT_PROFILES_FILE", "ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER")
OTHER_DISCOVERY_VARIABLES = ("ROS_SUPER_CLIENT", "ROS_LOCALHOST_ONLY", "FASTDDS_ENVIRONMENT_FILE", "CYCLONEDDS_URI")


def configure_transport(allow_network: bool, use_shared_memory: bool) -> None:
    """Restrict this process to loopback unless `allow_network`.

    Fast DDS's shared memory suits images, but a peer that is killed while it holds a lock stalls the node for seconds.
    """
    middleware = get_rmw_implementation_identifier()
    if not allow_network:
        if not any(name in middleware for name in ("fastrtps", "cyclonedds")):
            raise ValueError(f"{middleware} cannot be restricted to loopback; pass --allow-network to use it")
        # A sourced ROS exports SUBNET, so a variable's presence does not show that the user chose it.
        for name in (*PEER_VARIABLES, *OTHER_DISCOVERY_VARIABLES):
            os.environ.pop(name, None)
        os.environ[RANGE_VARIABLE] = "LOCALHOST"
    if not use_shared_memory:
        os.environ.setdefault("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")
    # For LOCALHOST, ROS adds shared memory and listens on every interface, so a profile replaces that setting.
    if (
        os.environ.get(RANGE_VARIABLE) == "LOCALHOST"
        and "fastrtps" in middleware
        and not any(map(os.getenv, PEER_VARIABLES))
    ):
        profile = Path(__file__).with_name("loopback_shared_memory.xml" if use_shared_memory else "loopback.xml")
        os.environ.update(
            {RANGE_VARIABLE: "SYSTEM_DEFAULT", PROFILE_VARIABLE: str(profile), "SKIP_DEFAULT_XML_FILE": "1"}
        )
