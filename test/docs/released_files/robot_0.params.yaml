"/**":
  "ros__parameters":
    "robot.kinematics": "differential"
    "robot.footprint": "[[0.254, 0.215], [-0.254, 0.215], [-0.254, -0.215], [0.254, -0.215]]"
    "robot.max_speed": 2.0
    "robot.max_yaw_rate": 4.0
    "robot.max_accel": 2.5
    "robot.max_yaw_accel": 8.0
    "robot.delay": 0.1
    "margin": 0.05
    "rate": 50.0
    "command_type": "twist_stamped"
    "command_timeout": 0.4
    "odom_timeout": 0.4
    "sources":
    - "scan"
    - "obstacles"
    - "peers"
    "keep_out": "[]"
    "zone_frame": ""
    "shared_frame": ""
    "guidance": true
    "shadow": false
    "solver": "builtin"
    "autostart": true
    "use_sim_time": false
    "scan.type": "scan"
    "scan.topic": "scan"
    "scan.timeout": 0.4
    "scan.memory_range": 30.0
    "scan.track": true
    "obstacles.type": "obstacles"
    "obstacles.topic": "obstacles"
    "obstacles.timeout": 0.4
    "peers.type": "peers"
    "peers.topic": "peers"
    "peers.timeout": 0.4
    "peers.announce": true
