"""The hyperparameters of UnifiedPPO."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Annotated, Literal

from maniploco_envs import validation
from maniploco_envs.validation import Bounds, Check, Count, Fraction, NonNegative

from ..muon import OPTIMIZERS
from ..schedules import ScheduleLike, build_schedule


@validation.validated_dataclass
class Settings:
    n_steps: Count = 24
    """The steps per environment in each iteration."""
    n_epochs: Count = 3
    n_minibatches: Count = 4
    learning_rate: Annotated[ScheduleLike, Check(build_schedule, 1)] = 1e-3
    """A constant, an SB3 schedule, or a list of values to interpolate over training."""
    optimizer: Annotated[str, Check(validation.check_choice, OPTIMIZERS)] = "adam"
    """With "muon", UnifiedPPO applies Muon to the hidden weight matrices, and Adam to the other parameters."""
    symmetry: bool = True
    """Tie the weights to the robot's left-right symmetry, if the environment declares one."""
    position_head: bool = True
    """Output a position for a limb whose action is a rate, if the environment declares how the two convert."""
    ignored_inputs: Sequence[str] = ()
    """Observation fields, such as "odometry", that no network reads, in `history` either."""
    normalizer_window: Count | None = None
    """Inputs and returns are normalised by a moving average over this many samples; None uses all of them."""
    desired_kl: NonNegative | None = 0.04
    """Adapts a constant learning rate; None keeps it fixed. The default is None if `learning_rate` is given."""
    final_kl_share: Fraction = 0.1
    """Over the second half of `learn`, the desired KL falls to this fraction of `desired_kl`."""
    gamma: Fraction = 0.97
    gae_lambda: Fraction = 0.8
    stream_gamma: Mapping[str, Fraction] = field(default_factory=dict)
    stream_gae_lambda: Mapping[str, Fraction] = field(default_factory=dict)
    """By stream name; they override `gamma` and `gae_lambda` under advantage mixing."""
    advantage_clip: Annotated[float, Bounds(1)] | None = None
    """In mean absolute deviations. Without it, the few samples before a fall dominate an iteration's gradient."""
    clip_range: Annotated[ScheduleLike, Check(build_schedule)] = 0.2
    ent_coef: NonNegative = 0.0
    min_std: NonNegative = 0.0
    """A lower bound on the action noise, in the units of `initial_std`. In a long run the noise otherwise decays, and
    with it the change of behaviour that `desired_kl` allows in an iteration."""
    bound_coef: NonNegative = 0.0
    """The loss weight of the actor's outputs beyond ±1, squared. An action that is clipped, or that holds a joint at
    its limit, gets no gradient from the reward."""
    vf_coef: NonNegative = 1.0
    max_grad_norm: NonNegative = 1.0
    hint_coef: NonNegative = 0.15
    """The loss weight of the correction's norm, so that the action departs from a hint only to raise the return.
    An observation key `<limb>_trust` scales it, step by step."""
    bfloat16: bool | None = None
    """Matrix products in bfloat16; None uses it on processors that have it."""

    advantage_mixing: bool = True
    """False is plain PPO on the summed reward."""
    limb_streams: Mapping[str, str] | None = None
    """Each limb's stream, read from `info["reward_<stream>"]`. By default `legs` and `base` have "locomotion"
    and the others "manipulation"."""
    mixing_steps: NonNegative = 2_000_000
    max_mixing: Fraction = 1.0
    """β rises from 0 to `max_mixing` over `mixing_steps`."""

    adaptation: Literal["roa", "rma", "expert", "history", "off", True, False] | None = None
    """True is "roa" and False "off"; None is "roa" if the observation allows it."""
    regularization: NonNegative = 0.1
    regularization_start: NonNegative = 500_000
    regularization_end: NonNegative = 3_000_000
    """λ rises from 0 to `regularization` between these steps."""
    estimator_period: Annotated[int, Bounds(2)] = 20
    """Once in this many iterations, the policy acts on z_φ and only φ is trained."""
    rma_share: Fraction = 0.1
    """The final fraction of `learn`, in which RMA fits φ to a frozen policy."""

    def __post_init__(self) -> None:
        ramp = [self.regularization_start, self.regularization_end]
        validation.check_interval("the regularization ramp", ramp, 0, math.inf)
