"""The `sim_bridge` node, which runs a scenario in real time and publishes /clock."""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

from rclpy.node import Node

from node_safety_controller.adapters.messages import parse_twist
from node_safety_controller.config.overrides import parse_overrides
from node_safety_controller.config.ros_parameters import write_sections
from node_safety_controller.config.validation import Positive, Settings, validate_settings
from node_safety_controller.errors import InputError
from node_safety_controller.ros.node_runner import (
    QUEUED_QOS,
    STEADY_CLOCK,
    LaunchSettings,
    NodeMixin,
)
from node_safety_controller.ros.publishers import CommandPublisher, get_command_class
from node_safety_controller.signals import StopSignal

from ..engine.simulation import Simulation
from ..gui.scene import collect_solids
from ..gui.window import Window
from ..report.output_files import (
    REPORT_FILE,
    SUMMARY_FILE,
    get_filter_filename,
    prepare_output_directory,
    write_results,
)
from ..report.summary_text import describe_summary
from ..scenario.loader import load_scenario
from .clock_synchronizer import STARTUP_TIMEOUT, ClockSynchronizer
from .diagnostics_listener import DiagnosticsListener
from .executor import DeferredCallbackGroup
from .isolation import get_isolation_environment
from .launch_arguments import parse_key_values
from .sensors import SensorPublishers

DISCOVERY_DELAY = 0.5  # s of wall time for the other nodes to discover this one
POLICY_NODE_ID = -1  # the other node ids are robot indices

os.environ.update(get_isolation_environment())  # this module is imported before ROS starts


class SimParameters(Settings):
    scenario: str = "chase"
    set: tuple[str, ...] = ()  # KEY=VALUE, as for --set
    duration: Positive | None = None  # s; if unset, run until stopped
    wait_for_fleet: bool = False  # the clock waits for the policy and every filter
    wait_for_recorder: bool = False  # the clock also waits for the `recorder` node
    onboard: bool = False  # each robot has its own odom frame and publishes its peer state
    out: str | None = None  # output directory for the summary and the report
    gui: bool = False  # open PyBullet's window
    use_sim_time: bool = False  # ignored: this node is the time source


class SimNode(NodeMixin, Node):
    def __init__(self, settings: SimParameters, stop_signal: StopSignal) -> None:
        scenario = load_scenario(
            settings.scenario, changes=parse_overrides(parse_key_values(settings.set, "set"))
        )
        if settings.onboard and scenario.checkpoint:
            raise InputError(
                f"onboard: {scenario.path} has a policy, which requires a shared odom frame"
            )
        self._output_directory = None
        if settings.out:  # the recorder writes the bag
            filenames = map(get_filter_filename, range(len(scenario.configs)))
            self._output_directory = prepare_output_directory(
                Path(settings.out), names=(SUMMARY_FILE, REPORT_FILE, *filenames)
            )
        self._window = Window() if settings.gui else None
        self._sim = Simulation(scenario, scenario.spec.seed)
        super().__init__("sim_bridge")
        self._configs = scenario.configs
        # Received messages have no effect before the next tick, so their callbacks are deferred.
        self._deferred_callbacks = callback_group = DeferredCallbackGroup()
        self._diagnostics = (
            DiagnosticsListener(self, self._sim, scenario.robots, callback_group)
            if self._output_directory
            else None
        )
        self.declare_read_only_parameters(settings.model_dump(), SimParameters.model_fields)
        self._settings, self._stop_signal = settings, stop_signal
        self._sensors = SensorPublishers(self, self._sim, scenario, settings.onboard)
        # A filter publishes cmd_vel while it loads, and advertises its markers once it is ready.
        topics = ("safety/markers", "cmd_vel_nominal") if settings.wait_for_fleet else ()
        self._pending_topics = [
            f"/{robot}/{topic}" for robot in scenario.robots for topic in topics
        ]
        # The recorder also subscribes to this topic.
        self._last_command_topic = f"/{scenario.robots[-1]}/cmd_vel"
        self._robot_indices = range(len(scenario.robots))
        self._synchronizer: ClockSynchronizer | None = None  # None until the clock starts
        self._last_incomplete_time = time.monotonic()  # when a node was last missing
        self._recorder_deadline = self._last_incomplete_time + STARTUP_TIMEOUT
        # Without a policy node, this node publishes the nominal commands.
        self._command_source = (
            None if scenario.checkpoint else self._sim.task.create_command_source()
        )
        self._nominal_publishers = []
        for index, robot in enumerate(scenario.robots):
            command_type = scenario.get_config(index).command_type
            self.add_subscription(
                get_command_class(command_type),
                f"/{robot}/cmd_vel",
                partial(self._on_command, index),
                QUEUED_QOS,
                callback_group=callback_group,
            )
            if self._command_source:
                self._nominal_publishers.append(
                    CommandPublisher(self, f"/{robot}/cmd_vel_nominal", command_type)
                )
        if not self._command_source:
            self.add_subscription(
                get_command_class(scenario.get_config(self._robot_indices[-1]).command_type),
                f"{self._last_command_topic}_nominal",
                self._on_nominal_command,
                callback_group=callback_group,
            )
        self.create_timer(self._sim.period, self._on_timer, clock=STEADY_CLOCK)

    def _on_command(self, index: int, message: Any) -> None:
        if self._synchronizer:
            self._sim.actuators.send_command(self._sim.time, index, parse_twist(message))
            self._synchronizer.record_message(index)

    def _on_nominal_command(self, _: Any) -> None:
        if self._synchronizer:
            self._synchronizer.record_message(POLICY_NODE_ID)

    def _on_timer(self) -> None:
        self._deferred_callbacks.drain()
        wall_time = time.monotonic()
        if not self._synchronizer:
            self._start_clock_if_ready(wall_time)
        elif self._synchronizer.is_awaiting_nodes(wall_time):
            self._sensors.publish_clock()  # a policy publishes only after it receives /clock
        elif not self._stop_signal and self._synchronizer.try_advance(wall_time):
            self._sim.advance()
            self._publish_tick()
            if self._settings.duration and self._sim.is_finished(self._settings.duration):
                self._stop_signal.set()

    def _publish_tick(self) -> None:
        t, readings = self._sim.time, self._sim.read_sensors()
        self._sensors.publish(readings)
        if self._window:
            self._window.show(collect_solids(self._sim))
        if self._command_source:
            self._sim.peer_channel.nominal_commands = nominal_commands = self._command_source(
                t, readings
            ).twists
            for publisher, nominal_command in zip(
                self._nominal_publishers, nominal_commands.tolist(), strict=True
            ):
                publisher.publish(t, nominal_command)

    def _start_clock_if_ready(self, wall_time: float) -> None:
        self._pending_topics = [
            topic for topic in self._pending_topics if not self.count_publishers(topic)
        ]
        if self._pending_topics or self._is_awaiting_recorder(wall_time):
            self._last_incomplete_time = wall_time
        elif wall_time - self._last_incomplete_time >= DISCOVERY_DELAY:
            if self.count_publishers("/clock") > 1:
                raise InputError(
                    "/clock: another simulator or a bag is publishing it; stop that publisher, "
                    "or set ROS_DOMAIN_ID to an unused number"
                )
            node_ids = [*self._robot_indices, *([] if self._command_source else [POLICY_NODE_ID])]
            self._synchronizer = ClockSynchronizer(
                node_ids if self._settings.wait_for_fleet else (), self._sim.period, wall_time
            )
            self.get_logger().info(f"{len(self._robot_indices)} robots: the clock is running")
            self._publish_tick()

    def _is_awaiting_recorder(self, wall_time: float) -> bool:
        """Check by subscriber count, because DDS does not always report a subscriber's name."""
        is_sole_subscriber = self.count_subscribers(self._last_command_topic) < 2
        return (
            self._settings.wait_for_recorder
            and is_sole_subscriber
            and wall_time < self._recorder_deadline
        )

    def prepare_shutdown(self) -> None:
        sim = self._sim
        if sim.tick_count and self._synchronizer:
            min_response_count = min(
                self._synchronizer.response_counts[index] for index in self._robot_indices
            )
            summary = sim.metrics.get_summary() | {
                "real_time_factor": round(self._synchronizer.real_time_factor, 4),
                "command_rate": round(min_response_count / sim.time, 2),
            }
            if self._output_directory and self._diagnostics:
                summary |= self._diagnostics.get_counts()
                for config_index, config in enumerate(self._configs):
                    write_sections(
                        self._output_directory / get_filter_filename(config_index),
                        {"/**": config.to_parameters()},
                    )
                write_results(self._output_directory, summary, sim.metrics.get_animation())
            else:
                self.get_logger().info(describe_summary(summary))
        if self._window:
            self._window.close()
        sim.close()


def create_nodes(launch: LaunchSettings) -> list[Any]:
    return [
        SimNode(validate_settings(SimParameters, launch.parameters, launch.origin), launch.stop)
    ]
