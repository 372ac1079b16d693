# A 0.4 m differential-drive base with a centered lidar. Copy this file and enter your robot's values.
/**:
  ros__parameters:
    robot:
      kinematics: differential
      radius: 0.2
      max_speed: 1.8
      max_yaw_rate: 3.0
      max_accel: 2.5
      max_yaw_accel: 8.0
      delay: 0.1
    margin: 0.05
    rate: 50.0
    command_type: twist
    sources: [scan]
    scan:
      mount: [0.0, 0.0, 0.0]
