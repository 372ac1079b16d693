# F1TENTH car, with base_link at the rear axle. The lidar's mount comes from TF.
# Braking and delay are conservative estimates: measure yours, as docs/your-robot.md describes.
/**:
  ros__parameters:
    robot:
      kinematics: ackermann
      footprint: "[[0.455, 0.155], [-0.125, 0.155], [-0.125, -0.155], [0.455, -0.155]]"
      wheelbase: 0.33
      max_steer: 0.41
      max_steer_rate: 3.2
      min_speed: 0.5
      max_speed: 3.0
      max_yaw_rate: 2.5
      max_accel: 3.0
      max_yaw_accel: 15.0
      delay: 0.1
    margin: 0.08
    command_type: ackermann
    sources: [scan]
