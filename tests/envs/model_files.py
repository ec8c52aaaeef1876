"""Writes small robot files, whose kinematics and masses can be worked out by hand."""

from maniploco_envs.robots import RobotConfig

LEGS = {"fr": (1, -1), "fl": (1, 1), "rr": (-1, -1), "rl": (-1, 1)}
LIMIT = '<limit lower="-3" upper="3" effort="30" velocity="20"/>'
STANCE = {".*_thigh_joint": 0.8, ".*_calf_joint": -1.6}
DOG_MASS = 12.0


def format_link(name, mass, geometry="", origin="0 0 0", moment=0.01):
    collision = f'<collision><origin xyz="{origin}"/><geometry>{geometry}</geometry></collision>' if geometry else ""
    inertia = f'<inertia ixx="{moment}" iyy="{moment}" izz="{moment}" ixy="0" ixz="0" iyz="0"/>'
    return f'<link name="{name}"><inertial><mass value="{mass}"/>{inertia}</inertial>{collision}</link>\n'


def format_joint(parent, child, kind, xyz, axis="0 1 0", content=LIMIT, rpy="0 0 0"):
    return (
        f'<joint name="{child}_joint" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{xyz}" rpy="{rpy}"/><axis xyz="{axis}"/>{content}</joint>\n'
    )


def format_dog(
    extra="", foot='<sphere radius="0.02"/>', foot_origin="0 0 0", kind="revolute", content=LIMIT, calf_moment=0.01
):
    """Return a URDF whose segments are 0.2 m long."""
    text = format_link("body", 6, '<box size="0.4 0.1 0.1"/>', moment=0.05)
    for leg, (x, y) in LEGS.items():
        text += format_link(f"{leg}_hip", 0.5) + format_link(f"{leg}_thigh", 0.85)
        text += format_link(f"{leg}_calf", 0.1, moment=calf_moment) + format_link(leg, 0.05, foot, foot_origin, 1e-5)
        text += format_joint("body", f"{leg}_hip", kind, f"{0.19 * x} {0.05 * y} 0", "1 0 0", content)
        text += format_joint(f"{leg}_hip", f"{leg}_thigh", kind, f"0 {0.08 * y} 0", content=content)
        text += format_joint(f"{leg}_thigh", f"{leg}_calf", kind, "0 0 -0.2", content=content)
        text += format_joint(f"{leg}_calf", leg, "fixed", "0 0 -0.2", content="")
    return f'<robot name="dog">\n{text}{extra}</robot>'


def format_arm(axes, parent="body"):
    """Return links `arm0`, `arm1` and so on, each 0.1 m long and 0.2 kg, with skewed joint frames."""
    text = ""
    for index, axis in enumerate(axes):
        text += format_link(f"arm{index}", 0.2, '<sphere radius="0.02"/>', moment=0.001)
        text += format_joint(
            f"arm{index - 1}" if index else parent, f"arm{index}", "revolute", "0 0 0.1", axis, rpy="0.1 0.3 0.2"
        )
    return text


def write_dog(directory, text=None, **settings):
    (path := directory / "dog.urdf").write_text(text or format_dog())
    return RobotConfig(path, **{"feet": list(LEGS), "default_joint_pos": STANCE} | settings)


def format_mjcf_dog():
    """Return an MJCF in degrees, with default classes, offset anchors, a joint reference and feet that are geoms."""
    legs = "".join(
        f"""<body name="{leg}_hip" pos="{0.19 * x} {0.05 * y} 0">
          <joint name="{leg}_hip_joint" axis="1 0 0"/><geom size="0.03" contype="0" conaffinity="0"/>
          <body name="{leg}_thigh" pos="0 {0.08 * y} -0.1" euler="0 20 0">
            <joint name="{leg}_thigh_joint" pos="0 0 0.1" ref="20"/>
            <geom type="capsule" size="0.02" fromto="0 0 0.1 0 0 -0.1"/>
            <body name="{leg}_calf" pos="0 0 -0.1">
              <joint name="{leg}_calf_joint"/><geom type="capsule" size="0.008" fromto="0 0 0 0 0 -0.15"/>
              <geom name="{leg}" size="0.02" pos="0 0 -0.2"/>
        </body></body></body>"""
        for leg, (x, y) in LEGS.items()
    )
    return f"""<mujoco>
      <default><joint axis="0 1 0" range="-150 150" armature="0.01" damping="0.5" frictionloss="0.1"/></default>
      <worldbody><geom type="plane" size="1 1 1"/>
        <body name="body" pos="0 0 1"><freejoint/><geom type="box" size="0.2 0.05 0.05" mass="6"/>{legs}</body>
      </worldbody>
      <actuator><motor joint="fr_calf_joint" gear="10" ctrlrange="-2 2"/></actuator>
    </mujoco>"""
