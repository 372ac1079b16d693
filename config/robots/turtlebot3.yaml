# TurtleBot 3 Burger.
# Braking and delay are conservative estimates: measure yours, as docs/your-robot.md describes.
/**:
  ros__parameters:
    robot:
      kinematics: differential
      radius: 0.13
      max_speed: 0.22
      max_yaw_rate: 2.84
      max_accel: 0.5
      max_yaw_accel: 3.2
      delay: 0.2
    command_type: twist_stamped # twist before Jazzy
    sources: [scan]
    scan:
      mount: [-0.032, 0.0, 0.0]
