# Every key of version 1.
version: 1
units: degrees
rate_hz: 20
robot_type: so101_follower
node_name: left_arm
stamps: auto
silent_after_s: 0.4
urdf: arm.urdf
cameras:
  wrist: /wrist/image_raw
depth:
  wrist: /wrist/depth/image_rect_raw
state:
  - {topic: /joint_states, fields: [position, velocity]}
  - {topic: /tool/pose, rotation: quaternion, prefix: left_}
actions:
  - /arm_controller/joint_trajectory
  - {topic: /gripper_controller/commands, joints: [Jaw]}
joints:
  shoulder_pan: pan
  shoulder_lift: {ros: lift, scale: -57.3, offset: 90}
  gripper: {ros: Jaw, ros_range: [-0.5, 1.5], range: [0, 100]}
limits:
  gripper: {max_speed: 400}
