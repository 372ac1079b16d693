"""Construction of a filter's compiled state from its config."""

from ..cbf.contacts import BRAKING_FRACTION
from ..cbf.controller import CbfController
from ..config.parameters import Config
from ..guidance.behavior_selector import BehaviorSelector
from ..guidance.rollout import RobotModel
from ..model.geometry import Shape
from ..model.kinematics import Limits
from ..peers.separation import StoppingLimits
from ..perception.obstacle_sources import compute_sensing_radius
from ..perception.odometry import OdometryBuffer
from ..safety.verifier import CommandVerifier
from .state import FilterState, TickSettings


def create_limits(config: Config) -> Limits:
    robot = config.robot
    return Limits(
        speed=robot.max_speed,
        yaw_rate=robot.max_yaw_rate,
        accel=robot.max_accel,
        yaw_accel=robot.max_yaw_accel,
        decel=robot.deceleration,
        reverse_speed=robot.reverse_speed,
        wheelbase=robot.wheelbase or 0.0,
        steer=robot.max_steer or 0.0,
        steer_rate=robot.max_steer_rate or 0.0,
        min_speed=robot.min_speed or 0.0,
    )


def create_filter_state(config: Config, solver: int) -> FilterState:
    """Build the state that `run_tick` uses. `solver` is a handle, as in `solve_qp`."""
    robot, limits, body = config.robot, create_limits(config), Shape.from_robot(config.robot)
    holonomic = robot.kinematics == "holonomic"
    verifier = CommandVerifier(body, config.margin, config.max_unobserved_speed, limits, holonomic)
    qp_limits = limits._replace(
        accel=BRAKING_FRACTION * limits.accel, decel=BRAKING_FRACTION * limits.decel
    )
    controller = CbfController(solver, verifier, qp_limits, config.guidance)
    guidance = BehaviorSelector(
        RobotModel.from_config(config, body, limits), config.detour_width, config.guidance
    )
    settings = TickSettings(
        1.0 / config.rate,
        robot.min_delay,
        robot.delay,
        compute_sensing_radius(config),
        config.shadow,
        config.allow_evasion,
        StoppingLimits.from_config(config),
    )
    return FilterState(settings, OdometryBuffer(limits, config.odom_timeout), guidance, controller)
