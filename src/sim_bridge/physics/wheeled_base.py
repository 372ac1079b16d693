"""Four-wheeled cars, propelled by tire friction."""

import math

import numpy as np
import pybullet

from node_safety_controller.array_types import Array

from ..scenario.world_layout import Layout
from .actuators import Actuators
from .pybullet_world import MASS, OBSTACLE_GROUP, ROBOT_GROUP, PyBulletWorld

GROUND_GROUP, TIRE_GROUP = 4, 8  # collision filter bits
GRAVITY, TIRE_FRICTION = 9.81, 1.0  # m/s^2; friction coefficient
WHEEL_MASS = MASS / 40
WHEEL_RADIUS, TRACK_WIDTH = 0.15, 0.75  # as fractions of the wheelbase
KNUCKLES, WHEELS = (0, 2), (1, 3, 4, 5)  # joint indices; a front wheel is its knuckle's child


class WheeledWorld(PyBulletWorld):
    """A world of identical cars, with equal torque on all wheels and front-wheel steering."""

    def __init__(
        self, layout: Layout, time_step: float, wheelbase: float, actuators: Actuators
    ) -> None:
        self._wheelbase, self._actuators = wheelbase, actuators
        self._wheel_radius = WHEEL_RADIUS * wheelbase
        super().__init__(layout, time_step)
        pybullet.setGravity(0, 0, -GRAVITY, **self._client_id)
        plane = pybullet.createCollisionShape(pybullet.GEOM_PLANE, **self._client_id)
        self._ground = pybullet.createMultiBody(baseCollisionShapeIndex=plane, **self._client_id)
        pybullet.changeDynamics(self._ground, -1, lateralFriction=1.0, **self._client_id)
        self._set_collision_filter(self._ground, -1, GROUND_GROUP, TIRE_GROUP)

    def get_state(self) -> tuple[Array, Array]:
        """Return the pose (x, y, yaw) of each rear axle's center, and its time derivative."""
        state_table, rear_axle_offset = np.empty((len(self._robots), 6)), self._wheelbase / 2
        for row, body in zip(state_table, self._robots, strict=True):
            (x, y, _), orientation = pybullet.getBasePositionAndOrientation(body, **self._client_id)
            (vx, vy, _), (_, _, yaw_rate) = pybullet.getBaseVelocity(body, **self._client_id)
            yaw = pybullet.getEulerFromQuaternion(orientation)[2]
            dx, dy = rear_axle_offset * math.cos(yaw), rear_axle_offset * math.sin(yaw)
            row[:] = x - dx, y - dy, yaw, vx + yaw_rate * dy, vy - yaw_rate * dx, yaw_rate
        return state_table[:, :3], state_table[:, 3:]

    def _apply_accelerations(self, accelerations: Array) -> None:
        """Apply the longitudinal component as wheel torque; tire friction determines the rest."""
        rolling_mass = MASS + WHEEL_MASS * (len(KNUCKLES) + 1.4 * len(WHEELS))
        steering_angles = self._actuators.steering_angles
        car_inputs = zip(self._robots, accelerations.tolist(), steering_angles, strict=True)
        for body, (ax, ay, _), steer in car_inputs:
            _, orientation = pybullet.getBasePositionAndOrientation(body, **self._client_id)
            yaw = pybullet.getEulerFromQuaternion(orientation)[2]
            force = rolling_mass * (ax * math.cos(yaw) + ay * math.sin(yaw))
            torques = [force * self._wheel_radius / len(WHEELS)] * len(WHEELS)
            pybullet.setJointMotorControlArray(
                body, WHEELS, pybullet.TORQUE_CONTROL, forces=torques, **self._client_id
            )
            # Ackermann geometry: both front wheel axes intersect the rear axis at one point.
            tan_steer = math.tan(steer)
            angles = [
                math.atan2(tan_steer, 1 - side * tan_steer * TRACK_WIDTH / 2) for side in (1, -1)
            ]
            pybullet.setJointMotorControlArray(
                body,
                KNUCKLES,
                pybullet.POSITION_CONTROL,
                angles,
                positionGains=(1, 1),
                **self._client_id,
            )

    def _add_robots(self, layout: Layout) -> list[int]:
        outline, radius, _ = layout.bodies[0]
        half_wheelbase, half_track = self._wheelbase / 2, TRACK_WIDTH * self._wheelbase / 2
        hull = (
            self._create_cylinder(radius)
            if radius
            else self._create_prism(outline - (half_wheelbase, 0), self._wheel_radius)
        )
        tire = pybullet.createCollisionShape(
            pybullet.GEOM_SPHERE, radius=self._wheel_radius, **self._client_id
        )
        origin, identity_rotation, z_axis, y_axis = (0, 0, 0), (0, 0, 0, 1), (0, 0, 1), (0, 1, 0)
        hubs = [
            (x, y, 0) for x in (half_wheelbase, -half_wheelbase) for y in (half_track, -half_track)
        ]
        cars = []
        for x, y, yaw in layout.starts.tolist():
            body = pybullet.createMultiBody(
                baseMass=MASS,
                baseCollisionShapeIndex=hull,
                basePosition=(
                    x + half_wheelbase * math.cos(yaw),
                    y + half_wheelbase * math.sin(yaw),
                    self._wheel_radius,
                ),
                baseOrientation=pybullet.getQuaternionFromEuler((0, 0, yaw)),
                linkMasses=[WHEEL_MASS] * 6,
                linkCollisionShapeIndices=[tire] * 6,  # a knuckle's shape only sets its inertia
                linkVisualShapeIndices=[-1] * 6,
                linkPositions=(hubs[0], origin, hubs[1], origin, *hubs[2:]),
                linkOrientations=[identity_rotation] * 6,
                linkInertialFramePositions=[origin] * 6,
                linkInertialFrameOrientations=[identity_rotation] * 6,
                linkParentIndices=(0, 1, 0, 3, 0, 0),
                linkJointTypes=[pybullet.JOINT_REVOLUTE] * 6,
                linkJointAxis=(z_axis, y_axis, z_axis, y_axis, y_axis, y_axis),
                **self._client_id,
            )
            self._release_joints(body, WHEELS)
            pybullet.changeDynamics(body, -1, maxJointVelocity=1e4, **self._client_id)
            self._set_collision_filter(body, -1, ROBOT_GROUP, ROBOT_GROUP | OBSTACLE_GROUP)
            for joint in (*KNUCKLES, *WHEELS):
                pybullet.changeDynamics(
                    body, joint, lateralFriction=TIRE_FRICTION, **self._client_id
                )
                self._set_collision_filter(
                    body, joint, *((TIRE_GROUP, GROUND_GROUP) if joint in WHEELS else (0, 0))
                )
            cars.append(body)
        return cars
