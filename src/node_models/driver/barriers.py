"""The dynamics that invariance acts on: the driver, its vehicle and the lidar points.

The state has shape (batch, 1 + points, 2): the control, then each point in the base frame.
"""

import torch
from torch import Tensor, nn

from node_safety_controller.config.parameters import Robot

from ..invariance import AffineInput, Invariant, Spec
from ..policy.sectors import BoundingBox
from .model import Driver

REVERSE_SPEED_FRACTION = 0.2  # a differential base's reverse speed limit, relative to max_speed
LIMIT_GAIN = 20.0  # 1/s; barrier gain on the control limits


def get_max_controls(robot: Robot) -> tuple[float, float]:
    return robot.max_speed, robot.max_steer or robot.max_yaw_rate


class Vehicle(nn.Module):
    """A vehicle model that assumes ideal command tracking and static points."""

    low: Tensor
    high: Tensor
    centre: Tensor
    sides: Tensor  # half-lengths of the bounding box

    def __init__(self, driver: Driver, robot: Robot, margin: float) -> None:
        super().__init__()
        box, (max_speed, max_turn) = BoundingBox.from_robot(robot), get_max_controls(robot)
        self._top = max_speed
        self.driver, self._wheelbase, self._gap = driver, robot.wheelbase, box.padding + margin
        constants = {
            "low": (0.0 if robot.wheelbase else -REVERSE_SPEED_FRACTION * max_speed, -max_turn),
            "high": (max_speed, max_turn),
            "centre": box.center,
            "sides": box.half_size,
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))

    def limit_speed(self, speed: float | None) -> None:
        self.high[0] = min(self._top, speed or self._top)  # in place: a traced step reads it

    def compute_yaw_rate(self, u: Tensor) -> Tensor:
        speed, turn = u[..., :1], u[..., 1:]
        return speed * turn.tan() / self._wheelbase if self._wheelbase else turn

    def forward(self, t: Tensor, state: Tensor, signal: Tensor) -> Tensor:
        u, points = state[:, :1], state[:, 1:]
        yaw_rate = self.compute_yaw_rate(u)
        point_velocity = (yaw_rate * points[..., 1:] - u[..., :1], -yaw_rate * points[..., :1])
        return torch.cat(
            (self.driver(t, u, signal[:, None]), torch.cat(point_velocity, dim=2)), dim=1
        )

    def compute_clearance(self, state: Tensor) -> Tensor:
        """Return each point's distance to the footprint's bounding box minus the margin, in m.

        This barrier has relative degree 2.
        """
        # Avoid abs: its derivative writes in place, which prevents simplification of the trace.
        offset = state[:, 1:] - self.centre
        outside_offset = (offset - self.sides).relu() + (-offset - self.sides).relu()
        return ((outside_offset * outside_offset).sum(2) + 1e-12).sqrt() - self._gap

    def compute_limit_margins(self, state: Tensor) -> Tensor:
        return torch.cat((state[:, 0] - self.low, self.high - state[:, 0]), dim=1)

    def create_invariant(self, route: AffineInput, compiled: bool) -> Invariant:
        specs = (
            Spec(self.compute_clearance, self.driver.architecture.gains, degree=2),
            Spec(self.compute_limit_margins, LIMIT_GAIN),
        )
        return Invariant(
            self, specs, route, strict=False, backend="compiled" if compiled else "traced"
        )
