"""Builders of the bags that the tests read."""

import math

import numpy as np
from rosbags import rosbag1, rosbag2

from node_safety_controller.adapters.messages import set_pose
from node_safety_controller.bags.typestore import create_message_factory, get_message_typestore
from node_safety_controller.config.parameters import Robot

EPOCH = 1_700_000_000.0


class BagBuilder:
    """An in-memory list of messages to write as a bag. Times are in s since EPOCH."""

    def __init__(self, encoding="cdr"):
        self.encoding, self.rows = encoding, []

    def create_message(self, message_type, stamp=None, frame="", **fields):
        message = create_message_factory(message_type.replace("/", "/msg/"), self.encoding)(
            **fields
        )
        if stamp is not None:
            header, nanoseconds = message.header, round(EPOCH) * 10**9 + round(stamp * 1e9)
            header.stamp.sec, header.stamp.nanosec = divmod(nanoseconds, 10**9)
            header.frame_id = frame
        return message

    def add(self, topic, t, message):
        self.rows.append((round(EPOCH) * 10**9 + round(t * 1e9), topic, message))

    def add_odometry(self, t, x, speed, topic="/odom", skew=0.0, yaw_rate=0.0, y=0.0, yaw=0.0):
        odom = self.create_message("nav_msgs/Odometry", t + skew, "odom", child_frame_id="base")
        set_pose(odom.pose.pose, x, y, yaw)
        odom.twist.twist.linear.x, odom.twist.twist.angular.z = speed, yaw_rate
        self.add(topic, t, odom)

    def add_command(self, t, speed, topic="/cmd_vel", yaw_rate=0.0):
        twist = self.create_message("geometry_msgs/Twist")
        twist.linear.x, twist.angular.z = speed, yaw_rate
        self.add(topic, t, twist)

    def add_wall_scan(
        self, t, distance, topic="/scan", yaw=0.0, skew=0.0, beams=180, frame="laser"
    ):
        """Add a scan of a wall `distance` m ahead of the robot, from a lidar rotated by `yaw`."""
        cosines = np.cos(np.linspace(-np.pi, np.pi, beams, endpoint=False) + yaw)
        ranges = np.where(cosines > 0.3, distance / np.maximum(cosines, 0.3), np.inf)
        geometry = {"angle_min": -math.pi, "angle_increment": math.tau / beams, "range_max": 20.0}
        scan = self.create_message("sensor_msgs/LaserScan", t + skew, frame, **geometry)
        scan.ranges = ranges.astype(np.float32)
        self.add(topic, t, scan)

    def add_transform(self, t, parent, child, x=0.0, yaw=0.0, topic="/tf_static"):
        transform = self.create_message(
            "geometry_msgs/TransformStamped", t, parent, child_frame_id=child
        )
        transform.transform.translation.x = x
        transform.transform.rotation.z = math.sin(yaw / 2)
        transform.transform.rotation.w = math.cos(yaw / 2)
        self.add(topic, t, self.create_message("tf2_msgs/TFMessage", transforms=[transform]))

    def record_wall_approach(
        self, seconds=4.0, wall=2.25, prefix="", commands=True, skew=0.0, **scan_options
    ):
        """Record driving at 0.5 m/s straight at a wall that is initially `wall` m ahead."""
        for k in range(round(seconds * 50)):
            t = k / 50
            self.add_odometry(t, 0.5 * t, 0.5, f"{prefix}/odom", skew)
            if k % 5 == 0:
                self.add_wall_scan(
                    t + 0.001,
                    wall - 0.5 * t,
                    **{"topic": f"{prefix}/scan", "skew": skew} | scan_options,
                )
                if commands:
                    self.add_command(t + 0.002, 0.5, f"{prefix}/cmd_vel")
        return self

    def write(self, path, storage="MCAP", compression=None):
        typestore = get_message_typestore(self.encoding)
        if self.encoding == "ros1":
            writer = rosbag1.Writer(path)
            if compression:
                writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
            writer.chunk_threshold = 20_000
        else:
            writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
            if compression:
                mode = rosbag2.CompressionMode[compression]
                writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
        serialize, connections = getattr(typestore, f"serialize_{self.encoding}"), {}
        with writer:
            for receive_time, topic, message in sorted(self.rows, key=lambda row: row[0]):
                message_type = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(
                        topic, message_type, typestore=typestore
                    )
                writer.write(connections[topic], receive_time, serialize(message, message_type))
        return path


def record_step_response(robot_overrides, seed=0, rate=50, seconds=24.0, noise=0.01, skew=0.0):
    """Record a simulated base under steps of speed, then yaw rate, with odometry at `rate` Hz."""
    from sim_bridge.physics.actuators import Actuators, rotate_vectors

    limits = {"kinematics": "differential", "radius": 0.2, "max_speed": 1.0, "max_yaw_rate": 2.0}
    robot_config = Robot(**limits | {"max_accel": 1.5, "max_yaw_accel": 3.0} | robot_overrides)
    actuators = Actuators([robot_config], 1, 0.5)
    recording = BagBuilder()
    rng = np.random.default_rng(seed)
    pose, velocities, dt = np.zeros((1, 3)), np.zeros((1, 3)), 1 / 300
    for k in range(round(seconds / dt)):
        t, phase = k * dt, int(k * dt / 2.0)
        if k % 15 == 0:
            amplitude = phase % 2 * (1.0, -0.7, 0.9)[phase // 2 % 3]
            twist = (
                (amplitude * robot_config.max_speed, 0.0, 0.0)
                if t < seconds / 2
                else (0.0, 0.0, 2 * amplitude)
            )
            actuators.send_command(t, 0, twist)
            recording.add_command(t, twist[0], yaw_rate=twist[2])
        if k % (300 // rate) == 0:
            speed, _, yaw_rate = rng.normal(rotate_vectors(velocities, -pose[:, 2])[0], noise)
            x, y, yaw = pose[0]
            recording.add_odometry(t, x, speed, skew=skew, yaw_rate=yaw_rate, y=y, yaw=yaw)
        velocities = velocities + dt * actuators.compute_accelerations(t, dt, pose, velocities)
        pose = pose + dt * velocities
    return recording
