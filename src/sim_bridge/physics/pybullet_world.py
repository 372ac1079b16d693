"""The PyBullet world: planar rigid bodies, driven only by forces."""

from typing import Any

import numpy as np
import pybullet

from node_safety_controller.array_types import Array

from ..scenario.world_layout import HEIGHT, Layout

MASS = 10.0  # kg, of a robot
MOVING_OBSTACLE_MASS = 1e6  # kg; large enough that robots cannot deflect a post or box
JOINTS = (0, 1, 2)  # x, y and yaw; the yaw joint's link is the body itself
ROBOT_GROUP, OBSTACLE_GROUP = 1, 2  # collision filter bits


class PyBulletWorld:
    def __init__(self, layout: Layout, time_step: float) -> None:
        self._client_id: dict[str, Any] = {"physicsClientId": pybullet.connect(pybullet.DIRECT)}
        pybullet.setPhysicsEngineParameter(
            fixedTimeStep=time_step, deterministicOverlappingPairs=1, **self._client_id
        )
        self._ground: int | None = None  # ground contact is not a collision
        self._robots = self._add_robots(layout)
        self._robot_indices = {body: i for i, body in enumerate(self._robots)}
        for x, y, vx, vy, radius in layout.posts:
            if vx or vy:
                self._add_moving_obstacle(self._create_cylinder(radius), (x, y, 0.0), vx, vy)
            else:
                self._add_static_obstacle(self._create_cylinder(radius), x, y, 0.0)
        velocities = (
            0 * layout.boxes[:, :2] if layout.box_velocities is None else layout.box_velocities
        )
        for (x, y, yaw, length, width), (vx, vy) in zip(layout.boxes, velocities, strict=True):
            half_extents = (length / 2, width / 2, HEIGHT / 2)
            shape = pybullet.createCollisionShape(
                pybullet.GEOM_BOX, halfExtents=half_extents, **self._client_id
            )
            if vx or vy:
                self._add_moving_obstacle(shape, (x, y, yaw), vx, vy)
            else:
                self._add_static_obstacle(shape, x, y, yaw)

    def close(self) -> None:
        pybullet.disconnect(**self._client_id)

    def get_state(self) -> tuple[Array, Array]:
        """Return each robot's pose (x, y, yaw) and its time derivative."""
        states = [pybullet.getJointStates(body, JOINTS, **self._client_id) for body in self._robots]
        state_table = np.array([(x[0], y[0], a[0], x[1], y[1], a[1]) for x, y, a in states])
        return state_table[:, :3], state_table[:, 3:]

    def step(self, accelerations: Array) -> set[tuple[int, int]]:
        """Advance one step, applying the forces that give unconstrained robots `accelerations`.

        Return the pairs in contact: (robot index, other robot index or negative obstacle id).
        """
        self._apply_accelerations(accelerations)
        pybullet.stepSimulation(**self._client_id)
        contact_pairs = set()
        for contact in pybullet.getContactPoints(**self._client_id):
            in_contact = contact[8] <= 0.0 or contact[9] > 0.0  # distance, and normal force
            if in_contact and self._ground not in contact[1:3]:
                a, b = (self._robot_indices.get(body, -1 - body) for body in contact[1:3])
                contact_pairs.add((max(a, b), min(a, b)))
        return contact_pairs

    def _apply_accelerations(self, accelerations: Array) -> None:
        for body, forces in zip(
            self._robots, (accelerations * self._inertia).tolist(), strict=True
        ):
            pybullet.setJointMotorControlArray(
                body, JOINTS, pybullet.TORQUE_CONTROL, forces=forces, **self._client_id
            )

    def _add_robots(self, layout: Layout) -> list[int]:
        shapes = [
            self._create_cylinder(radius) if radius else self._create_prism(outline)
            for outline, radius, _ in layout.bodies
        ]
        robots = [
            self._add_planar_body(pose, shapes[i % len(shapes)], MASS)
            for i, pose in enumerate(layout.starts)
        ]
        dynamics = (
            pybullet.getDynamicsInfo(robot, JOINTS[-1], **self._client_id) for robot in robots
        )
        self._inertia = np.array([(MASS, MASS, info[2][2]) for info in dynamics])
        for body in robots:
            self._set_collision_filter(body, JOINTS[-1], ROBOT_GROUP, ROBOT_GROUP | OBSTACLE_GROUP)
        return robots

    def _create_cylinder(self, radius: float) -> int:
        shape = pybullet.createCollisionShape(
            pybullet.GEOM_CYLINDER, radius=radius, height=HEIGHT, **self._client_id
        )
        return int(shape)

    def _create_prism(self, outline: Array, height: float = HEIGHT) -> int:
        """Create a collision shape by extruding the convex hull of `outline`."""
        vertices = [(x, y, z) for x, y in outline.tolist() for z in (-height / 2, height / 2)]
        return int(
            pybullet.createCollisionShape(pybullet.GEOM_MESH, vertices=vertices, **self._client_id)
        )

    def _set_collision_filter(self, body: int, link: int, group: int, mask: int) -> None:
        pybullet.setCollisionFilterGroupMask(body, link, group, mask, **self._client_id)

    def _add_static_obstacle(self, shape: int, x: float, y: float, yaw: float) -> None:
        body = pybullet.createMultiBody(
            baseCollisionShapeIndex=shape,
            basePosition=(x, y, HEIGHT / 2),
            baseOrientation=pybullet.getQuaternionFromEuler((0.0, 0.0, yaw)),
            useMaximalCoordinates=True,
            **self._client_id,
        )
        self._set_collision_filter(body, -1, OBSTACLE_GROUP, ROBOT_GROUP)

    def _add_moving_obstacle(self, shape: int, pose: Any, vx: float, vy: float) -> None:
        body = self._add_planar_body(pose, shape, MOVING_OBSTACLE_MASS, (vx, vy, 0.0))
        self._set_collision_filter(body, JOINTS[-1], OBSTACLE_GROUP, ROBOT_GROUP)

    def _release_joints(self, body: int, joints: tuple[int, ...]) -> None:
        """Disable the damping of `body` and the default motors of `joints`."""
        pybullet.changeDynamics(body, -1, linearDamping=0, angularDamping=0, **self._client_id)
        pybullet.setJointMotorControlArray(
            body, joints, pybullet.VELOCITY_CONTROL, forces=[0] * len(joints), **self._client_id
        )

    def _add_planar_body(self, pose: Any, shape: int, mass: float, rates: Any = (0, 0, 0)) -> int:
        """Add a body constrained to the plane by two prismatic joints and a revolute joint."""
        origins, orientations = [(0, 0, 0)] * 3, [(0, 0, 0, 1)] * 3
        body = pybullet.createMultiBody(
            basePosition=(0, 0, HEIGHT / 2),
            linkMasses=(0, 0, mass),
            linkCollisionShapeIndices=(-1, -1, shape),
            linkVisualShapeIndices=(-1, -1, -1),
            linkPositions=origins,
            linkOrientations=orientations,
            linkInertialFramePositions=origins,
            linkInertialFrameOrientations=orientations,
            linkParentIndices=(0, 1, 2),
            linkJointTypes=(*[pybullet.JOINT_PRISMATIC] * 2, pybullet.JOINT_REVOLUTE),
            linkJointAxis=((1, 0, 0), (0, 1, 0), (0, 0, 1)),
            **self._client_id,
        )
        self._release_joints(body, JOINTS)
        for joint in JOINTS:
            pybullet.resetJointState(body, joint, pose[joint], rates[joint], **self._client_id)
        return int(body)
