# TurtleBot 4. The lidar's mount comes from TF.
# Braking and delay are conservative estimates: measure yours, as docs/your-robot.md describes.
/**:
  ros__parameters:
    robot:
      kinematics: differential
      radius: 0.175
      max_speed: 0.31
      max_yaw_rate: 1.9
      max_accel: 0.9
      max_yaw_accel: 3.2
      delay: 0.15
    command_type: twist_stamped # twist before Jazzy
    sources: [scan]
