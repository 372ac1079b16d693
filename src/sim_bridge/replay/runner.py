"""Entry point of a replay, from a bag to its summary."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from node_safety_controller.bags import Bag, open_bag
from node_safety_controller.config.parameters import Config
from node_safety_controller.errors import InputError
from node_safety_controller.model.transforms import get_planar_pose
from node_safety_controller.result import Status

from ..report.event_log import round_for_json
from .bag_info import NOMINAL_ROLE, BagInfo, inspect_bag
from .player import Player

if TYPE_CHECKING:
    from node_models.policy.protocol import Policy


def replay_bag(
    path: Path,
    config: Config,
    topics: Mapping[str, str] | None = None,
    stationary: bool = False,
    policy: "str | Policy | None" = None,
    policy_options: dict[str, Any] | None = None,
    mcap: Path | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Replay the bag at `path`. Return the summary and the animation.

    `policy`, an instance or a name, replaces the recorded nominal commands. The animation has
    frames only if the export path `mcap` is set. Raise InputError for invalid input.
    """
    with ExitStack() as stack:
        bag, policy_adapter, mcap_writer = stack.enter_context(open_bag(path)), None, None
        if policy:
            from .policy_adapters import load_policy_adapter  # not part of the base install

            policy_adapter = load_policy_adapter(policy, config, policy_options or {})
        bag_info = inspect_bag(
            bag, config, topics or {}, policy_adapter.roles if policy_adapter else None, stationary
        )
        if policy_adapter:
            policy_adapter.prepare(bag, bag_info)
        if mcap:
            from .mcap_writer import McapWriter

            stream = stack.enter_context(mcap.open("wb"))
            mcap_writer = stack.enter_context(closing(McapWriter(stream, config, bag_info)))
        player = Player(config, bag_info, policy_adapter, mcap_writer)
        roles = bag_info.get_tf_roles() | {topic: role for role, topic in bag_info.topics.items()}
        message_count = sum(bag.counts[topic] for topic in roles)
        messages = tqdm(
            bag.read_messages(roles), total=message_count, unit=" messages", disable=None, delay=1
        )
        for topic, t, message in messages:
            player.handle_message(roles[topic], t, message)
        player.finish()
    if not player.event_log.statuses:
        raise InputError(
            f"{path}: ends before every input has a first message; record a longer bag"
        )
    return _create_summary(bag, config, bag_info, player, policy), player.animation.get_animation()


def _create_summary(
    bag: Bag, config: Config, bag_info: BagInfo, player: Player, policy: "str | Policy | None"
) -> dict[str, Any]:
    event_log = player.event_log
    notes = [
        *bag.notes,
        *bag_info.notes,
        *bag_info.describe_mount_mismatches(),
        *player.warnings.format_warnings(config),
    ]
    command_source = bag_info.topics.get(NOMINAL_ROLE, "the odometry's own motion")
    if policy:
        policy_name = Path(policy).name if isinstance(policy, str) else type(policy).__name__
        command_source = f"the policy {policy_name}"
    summary = {
        "bag": bag.path.resolve().name,
        "open_loop": True,
        "wish": command_source,
        "topics": bag_info.topics,
        "mounts": {
            name: [round_for_json(value, 4) for value in get_planar_pose(bag_info.mounts[name])]
            for name in config.blocks
            if name in bag_info.mounts
        },
        "duration": round(player.duration, 3),
        "scans": sum(player.message_counts[name] for name in bag_info.mounts),
        "ticks": event_log.statuses.total(),
        "interventions": event_log.interventions,
        "intervention_rate": round(event_log.interventions / event_log.statuses.total(), 4),
        "fault_ticks": event_log.fault_ticks,
        "min_clearance": event_log.min_clearance,
        "statuses": {status.value: event_log.statuses[status] for status in Status},
        "limiters": dict(event_log.limiters.most_common()),
        "faults": dict(event_log.faults.most_common(3)),
    }
    if player.compared_count:
        summary["agreement"] = round(player.agreed_count / player.compared_count, 4)
    return summary | {"worst_moments": event_log.get_worst_events(config.margin), "notes": notes}
