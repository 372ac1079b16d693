import signal

import pytest


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))  # for a stored e-stop
    rclpy = pytest.importorskip("rclpy")
    from node_harness import WAIT_TIMEOUT, NodeHarness

    context = rclpy.Context()
    rclpy.init(context=context)
    bench = NodeHarness(rclpy.create_node("bench", namespace="bot", context=context), tmp_path)
    (tmp_path / "log").touch()
    yield bench
    if bench.process:
        bench.process.send_signal(signal.SIGINT)
        bench.process.wait(WAIT_TIMEOUT)
    bench.node.destroy_node()
    context.shutdown()
    assert "Traceback" not in bench.log
