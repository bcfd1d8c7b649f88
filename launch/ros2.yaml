# A ROS 2 arm on a ros2_control controller, driven by a node on another machine. See docs/ros2.md.
# It has never run on a real arm. Source ROS and start the arm's own nodes first.
#   NORI_BUS_NODE=tcp://gpu-box:7450 TASK="pick up the cup" nori-bus launch launch/ros2.yaml
# The arm moves on Enter. With no terminal, and after a restart, it waits for the service /nori_bus/resume.
version: 1

processes:
  arm:
    run: robot
    flags:
      node: ${NORI_BUS_NODE}
      keys: ${NORI_BUS_KEYS:-~/arm1-keys}
      task: ${TASK}
      speed: ${SPEED:-0.25}  # raise it to 1 once you trust the policy
      driver: ros2
      set:  # for more than this, write a map and give `map: FILE` here
        cameras: ${CAMERAS:-/wrist/image_raw}
        actions: ${CONTROLLER_TOPIC:-/arm_controller/commands}
        urdf: /robot_description
