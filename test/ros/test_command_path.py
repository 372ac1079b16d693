"""The filter node under restarts, pauses, clock steps, several publishers and wrong remappings."""

import shutil
import signal
import subprocess

import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import Twist, TwistStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from node_harness import WAIT_TIMEOUT
from rclpy.event_handler import PublisherEventCallbacks
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Bool, Empty

from node_safety_controller.ros.estop_store import get_state_path

LATEST_LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# Sets the system clock of a process back by 5 s once the file $CLOCK_STEP_FILE exists.
CLOCK_STEP_SOURCE = """
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t id, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, id, time);
    if (id == CLOCK_REALTIME && !access(getenv("CLOCK_STEP_FILE"), F_OK)) time->tv_sec -= 5;
    return result;
}
"""


def create_estop_publisher(bench, qos=1, **options):
    publisher = bench.node.create_publisher(Bool, "estop", qos, **options)
    bench.wait_until(lambda: publisher.get_subscription_count() >= 2)
    bench.spin_for(0.3)
    return publisher


def change_state(bench, transition_id):
    client = bench.node.create_client(ChangeState, "safety_filter/change_state")
    bench.wait_until(client.service_is_ready)
    future = client.call_async(ChangeState.Request(transition=Transition(id=transition_id)))
    bench.wait_until(future.done)
    return future.result().success


def test_false_from_another_publisher_does_not_release_estop(bench):
    bench.start_driving()
    first, second = (create_estop_publisher(bench, LATEST_LATCHED_QOS) for _ in range(2))
    first.publish(Bool(data=True))
    bench.expect_steady_zeros("publish false on /bot/estop from bench")
    second.publish(Bool(data=False))
    assert not any(bench.spin_for(1.0))
    first.publish(Bool(data=False))  # has the sequence number of the next false from `second`
    bench.wait_until(lambda: bench.speed == 0.2)
    first.publish(Bool(data=True))
    bench.expect_steady_zeros("/bot/estop_reset")
    bench.node.create_timer(0.05, lambda: second.publish(Bool(data=False)))
    assert not any(bench.spin_for(2.0))
    bench.messages["estop_reset"] = Empty()
    bench.wait_until(lambda: bench.speed == 0.2)


def test_estop_published_once_survives_sigkill_and_causes_no_qos_warning(bench):
    bench.start_driving()
    qos_events = []
    callbacks = PublisherEventCallbacks(incompatible_qos=qos_events.append)
    publisher = create_estop_publisher(bench, event_callbacks=callbacks)
    publisher.publish(Bool(data=True))
    bench.expect_steady_zeros("e-stop")
    assert qos_events == []
    bench.node.destroy_publisher(publisher)
    bench.process.kill()
    bench.process.wait()
    bench.spin_for(0.3)
    bench.diagnostic_message, bench.speeds = "", []
    bench.start()
    bench.expect_steady_zeros("e-stop")
    assert not any(bench.speeds)
    create_estop_publisher(bench).publish(Bool(data=False))
    bench.wait_until(lambda: bench.speed == 0.2)
    assert list(bench.directory.glob("state/nsc/*")) == []


def test_stored_estop_is_scoped_to_robot_and_domain(make_config):
    scopes = [("/a/filter", "/estop", 0), ("/b/filter", "/estop", 0), ("/a/filter", "/estop", 1)]
    assert len({get_state_path(make_config(), *scope) for scope in scopes}) == 3
    assert get_state_path(make_config(use_sim_time=True), *scopes[0]) is None


def test_estop_heartbeat_can_be_required(bench):
    bench.start("estop_timeout:=0.5")
    bench.expect_steady_zeros("0 of 1 e-stop heartbeats")
    bench.messages["estop"] = Bool(data=False)
    bench.wait_until(lambda: bench.speed == 0.2)
    del bench.messages["estop"]
    bench.expect_steady_zeros("estop_timeout")


def test_input_remapped_to_output_is_rejected(bench):
    bench.start(remappings=["cmd_vel_nominal:=cmd_vel"])
    assert bench.process.wait(WAIT_TIMEOUT) == 2
    assert "both resolve to /bot/cmd_vel" in bench.log


def test_command_queued_during_pause_is_not_executed(bench):
    nominal_command = bench.messages["cmd_vel_nominal"]
    bench.start_driving()
    del bench.messages["cmd_vel_nominal"]
    bench.expect_steady_zeros("no nominal command")
    bench.process.send_signal(signal.SIGSTOP)
    bench.spin_for(0.05)
    bench.publishers["cmd_vel_nominal"].publish(nominal_command)
    bench.spin_for(0.8)
    bench.process.send_signal(signal.SIGCONT)
    assert not any(bench.spin_for(0.6))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_timer_runs_after_system_clock_steps_back(bench, monkeypatch):
    library, step_file = bench.directory / "clock_step.so", bench.directory / "step"
    command = ["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=CLOCK_STEP_SOURCE, text=True, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("CLOCK_STEP_FILE", str(step_file))
    bench.start_driving()
    bench.messages.clear()
    step_file.touch()
    assert bench.spin_for(1.0)[-10:] == [0.0] * 10


def test_lifecycle_rejects_invalid_transitions_and_reactivates_at_zero(bench):
    bench.start_driving("robot.max_accel:=0.15", "robot.max_decel:=0.15")
    for transition_id in (Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_ACTIVATE, 200):
        assert not change_state(bench, transition_id)
    assert change_state(bench, Transition.TRANSITION_DEACTIVATE)
    del bench.messages["cmd_vel_nominal"]
    bench.spin_for(0.2)
    bench.speeds = []
    assert change_state(bench, Transition.TRANSITION_ACTIVATE)
    bench.expect_steady_zeros("no nominal command")
    assert not any(bench.speeds)


def test_input_type_can_differ_and_second_output_publisher_is_reported(bench):
    bench.messages["cmd_vel_nominal"] = TwistStamped(twist=bench.messages["cmd_vel_nominal"])
    bench.start_driving("nominal_command_type:=twist_stamped")
    bench.node.create_publisher(Twist, "cmd_vel", 1)
    expected_text = "/bot/cmd_vel: /bot/bench also publishes it"
    bench.wait_until(lambda: expected_text in bench.diagnostic_message)
    assert expected_text in bench.log and "is expected" not in bench.log


@pytest.mark.parametrize("section", ["safety_filter", "/*", "/bot/safety_filter"])
def test_node_section_applies_in_namespace(bench, section):
    override = f"\n{section}:\n  ros__parameters:\n    robot:\n      max_speed: 0.1\n"
    bench.start(edit=("mount: [0.1, 0, 0]\n", "mount: [0.1, 0, 0]" + override))
    bench.wait_until(lambda: bench.speed == pytest.approx(0.1))
    assert max(bench.spin_for(0.3)) == pytest.approx(0.1)


def test_section_of_another_namespace_is_rejected(bench):
    override = "/other/safety_filter:\n  ros__parameters:\n    margin: 0.3\n"
    bench.start(edit=("/**:", override + "/**:"))
    assert bench.process.wait(WAIT_TIMEOUT) == 2
    assert "does not apply to the node /bot/safety_filter" in bench.log
