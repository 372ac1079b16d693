"""Assignment of a bag's topics to roles."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..errors import InputError
from .reader import Bag

MAX_LISTED_TOPICS = 20  # in an error message


class Role(NamedTuple):
    topic: str  # the configured name
    types: Collection[str]
    by_type: bool = True  # whether to fall back to the only topic of `types`


def describe_topics(bag: Bag) -> str:
    names = [
        f"{topic} ({message_type.rpartition('/')[2]})"
        for topic, message_type in sorted(bag.topics.items())
    ]
    omitted_count = len(names) - MAX_LISTED_TOPICS
    return ", ".join(names[:MAX_LISTED_TOPICS]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )


def _find_peer_topics(bag: Bag, odom_topic: str) -> list[str]:
    """Return other robots' topics: for `odom_topic` /a/odom, those under /b if /b/odom exists."""
    own_namespace, _, odom_name = odom_topic.rpartition("/")
    split_topics = (topic.rpartition("/") for topic in bag.topics if topic != odom_topic)
    odom_prefixes = [
        f"{prefix}/"
        for prefix, _, name in split_topics
        if name == odom_name and prefix and own_namespace
    ]
    peer_prefixes = tuple(
        prefix for prefix in odom_prefixes if not (own_namespace + "/").startswith(prefix)
    )
    return [
        topic
        for topic in bag.topics
        if topic.startswith(peer_prefixes) and not topic.startswith(f"{own_namespace}/")
    ]


def assign_topics(
    bag: Bag, roles: Mapping[str, Role], overrides: Mapping[str, str]
) -> dict[str, str]:
    """Map each role that has a topic to that topic: by `overrides`, else by name, else by type.

    Names are looked up first in the namespace of the `odom` role. Raises InputError.
    """
    topics: dict[str, str] = {}
    for name, requested_topic in overrides.items():
        if name not in roles:
            raise InputError(f"--topic {name}: no such role; use one of {', '.join(roles)}")
        if (topic := "/" + requested_topic.lstrip("/")) in topics.values():
            raise InputError(f"--topic {name}: {topic} already has a role; assign only one")
        topics[name] = topic
        if bag.topics.get(topic) not in roles[name].types:
            type_names = " or ".join(
                message_type.rpartition("/")[2] for message_type in roles[name].types
            )
            raise InputError(
                f"{bag.path}: --topic {name}: {topic} is not a non-empty {type_names} topic; "
                "specify one of "
                f"{', '.join(bag.find_topics_by_type(roles[name].types)) or describe_topics(bag)}"
            )

    def assign_by_name(name: str, prefix: str) -> None:
        topic = f"{prefix}/{roles[name].topic.lstrip('/')}"
        if bag.topics.get(topic) in roles[name].types and topic not in topics.values():
            topics.setdefault(name, topic)

    def assign_by_type(name: str) -> None:
        role, fix = roles[name], f"choose with --topic {name}=NAME"
        excluded_topics = {*topics.values(), *_find_peer_topics(bag, topics.get("odom", ""))}
        if name not in topics and (
            topic := bag.select_topic(role.topic, role.types, fix, excluded_topics)
        ):
            topics[name] = topic

    assign_by_type("odom")
    namespace = topics.get("odom", "").rpartition("/")[0]
    for name in roles:
        assign_by_name(name, "" if roles[name].topic[:1] == "/" else namespace)
    # A namespace with more than odometry is the robot's, so topics outside it are not.
    is_robot_namespace = sum(topic.startswith(f"{namespace}/") for topic in topics.values()) > 1
    for name, role in roles.items():
        if role.by_type or not is_robot_namespace:
            assign_by_name(name, "")
    for name, role in roles.items():
        if role.by_type:
            assign_by_type(name)
    return {name: topics[name] for name in roles if name in topics}
