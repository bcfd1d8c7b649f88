# Frozen: every later release must read this as it is.
version: 1
default: pick
x-shared: &shared {kind: lerobot}
policies:
  pick:
    <<: *shared
    model: outputs/pick/checkpoints/last
    set: {chunk_hz: 30, joints: [shoulder, elbow]}
    camera: {wrist: cam0}
    env: {CUDA_VISIBLE_DEVICES: "${GPU:-1}"}
    max_age_s: 0.75
    max_skew_s: 0.5
    hang_after_s: 60
  candidate: {kind: lerobot, model: outputs/pick-v2, shadow_of: pick}
