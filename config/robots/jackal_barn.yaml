# The Jackal with the BARN challenge's footprint, which is smaller than the robot.
# On a physical Jackal, use the jackal preset.
/**:
  ros__parameters:
    robot:
      kinematics: differential
      footprint: "[[0.21, 0.165], [-0.21, 0.165], [-0.21, -0.165], [0.21, -0.165]]"
      max_speed: 2.0
      max_yaw_rate: 4.0
      max_accel: 2.5
      max_yaw_accel: 8.0
      delay: 0.1
    command_type: twist_stamped
    sources: [scan]
