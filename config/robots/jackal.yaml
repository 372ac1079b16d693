# Clearpath Jackal, wheels and fenders included. The lidar's mount comes from TF.
# Braking and delay are conservative estimates: measure yours, as docs/your-robot.md describes.
/**:
  ros__parameters:
    robot:
      kinematics: differential
      footprint: "[[0.254, 0.215], [-0.254, 0.215], [-0.254, -0.215], [0.254, -0.215]]"
      max_speed: 2.0
      max_yaw_rate: 4.0
      max_accel: 2.5
      max_yaw_accel: 8.0
      delay: 0.1
    command_type: twist_stamped # twist before Jazzy
    sources: [scan]
