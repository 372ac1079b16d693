"""A `Policy` as the source of nominal commands in a replay."""

import math
from typing import Any

import numpy as np

from node_models.chaser.formation import compute_slot_offsets
from node_models.policy.loader import create_policy
from node_models.policy.message_adapter import MessageAdapter
from node_models.policy.observation import ObservationBuilder
from node_models.policy.parameters import PolicyParameters, get_shared_parameters
from node_models.policy.path import MAX_POINTS
from node_models.policy.protocol import Policy
from node_safety_controller.adapters.message_router import MessageRouter
from node_safety_controller.adapters.messages import parse_pose
from node_safety_controller.array_types import Array, Triple
from node_safety_controller.bags import Bag
from node_safety_controller.bags.topic_roles import Role
from node_safety_controller.config.parameters import Config
from node_safety_controller.config.validation import validate_settings
from node_safety_controller.errors import InputError

from .bag_info import BagInfo

ROUTE_SPACING = 0.1  # m between points of the recorded route


class PolicyAdapter:
    """Passes a policy the messages that the live policy node would receive."""

    def __init__(self, policy: Policy, parameters: PolicyParameters, config: Config) -> None:
        spec = policy.observation_spec
        self.reason = ""  # the stop reason of the last nominal command; empty if it was not a stop
        self.roles: dict[str, Role] = {}  # the topics that the filter does not also read
        if spec.target:
            self.roles["target"] = Role("target", ("geometry_msgs/msg/PoseStamped",))
        if spec.path:
            self.roles["plan"] = Role("plan", ("nav_msgs/msg/Path",))
        self._policy = policy
        self._builder = ObservationBuilder(spec, [config], parameters.odom_timeout)
        sensor_state = next(iter(self._builder.sensor_states), None)
        self._router = MessageRouter(sensor_state) if sensor_state else None
        self._source_names = set(sensor_state.config.blocks if sensor_state else ())
        self._message_adapter = MessageAdapter(self._builder, self._router)
        self._slot_offset = compute_slot_offsets(parameters)[0]
        self._has_synthetic_target, self._target_error = False, ""
        policy.reset()

    def prepare(self, bag: Bag, bag_info: BagInfo) -> None:
        """Substitute the recorded route for a missing target or plan. Raise InputError."""
        self._message_adapter.odom_frame = bag_info.odom_frame
        if self._router:
            self._router.tf_buffer = bag_info.tf_buffer
        missing_roles = [role for role in self.roles if role not in bag_info.topics]
        self._has_synthetic_target = "target" in missing_roles
        if "plan" in missing_roles:
            if len(route := _read_driven_route(bag, bag_info.topics.get("odom", ""))) < 2:
                raise InputError(
                    f"{bag.path}: lacks a Path topic and a recorded route; the policy needs one"
                )
            self._message_adapter.set_path("", route)
        bag_info.notes.extend(
            f"the bag has no {role}, so the policy followed the recorded route"
            for role in missing_roles
        )

    def handle_message(self, role: str, t: float, message: Any, stamped: bool) -> None:
        """Process a message. Called for every role, not only those in `roles`."""
        if role == "odom":
            self._message_adapter.handle_odometry(t, message, stamped)
            if self._has_synthetic_target:
                position = parse_pose(message.pose.pose)[:2]
                self._builder.update_target(t, position - self._slot_offset)
        elif self._router and role in self._source_names:
            self._router.handle_message(role, t, message, stamped)
        elif role == "plan" and role in self.roles:
            self._message_adapter.handle_path(message)
        elif role == "target" and role in self.roles:
            try:
                self._message_adapter.handle_target(t, message, stamped)
            except ValueError as error:
                self._target_error = f"; {error}"

    def compute_command(self, t: float) -> tuple[Triple, float | None]:
        """Return the nominal twist, and the steering angle if the policy outputs one."""
        commands = self._policy.compute_commands(self._message_adapter.build_observations(t))
        self.reason = commands.stop_reason and commands.stop_reason + self._target_error
        vx, vy, wz = commands.twists[0].tolist()
        return (vx, vy, wz), commands.get_steering_angle(0)


def _read_driven_route(bag: Bag, odom_topic: str) -> Array:
    positions: list[tuple[float, float]] = []
    for _, _, message in bag.read_messages([odom_topic]):
        position = parse_pose(message.pose.pose)[:2]
        if math.isfinite(sum(position)) and (
            not positions or math.dist(position, positions[-1]) > ROUTE_SPACING
        ):
            positions.append(position)
    return np.array(positions[:: 1 + len(positions) // MAX_POINTS])


def load_policy_adapter(
    policy: str | Policy, config: Config, overrides: dict[str, Any]
) -> PolicyAdapter:
    """Return the adapter for `policy`, an instance or the name of one to load.

    `overrides` holds parameters of the policy node. Raise InputError if either is invalid.
    """
    values = get_shared_parameters(config) | {"device": "cpu", **overrides}
    if isinstance(policy, str):
        values["checkpoint"] = policy
    parameters = validate_settings(PolicyParameters, values, "--set", ("policy",))
    if isinstance(policy, str):
        policy = create_policy(parameters, config)
    return PolicyAdapter(policy, parameters, config)
