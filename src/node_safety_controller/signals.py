"""Graceful shutdown on signals."""

import os
import signal

PARENT_VARIABLE = "NSC_PARENT_PID"


class StopSignal:
    """A flag that is true after SIGINT, SIGTERM or SIGHUP, or once the parent `nsc run` exits."""

    def __init__(self) -> None:
        self._received = False
        self._parent_pid = int(os.environ.get(PARENT_VARIABLE, 0))
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup, SIGHUP stays ignored.
            if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, self.set)

    def set(self, *_: object) -> None:
        self._received = True

    def __bool__(self) -> bool:
        return self._received or (self._parent_pid != 0 and os.getppid() != self._parent_pid)
