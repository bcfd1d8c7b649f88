"""Streams at their own rates, put on one grid."""

from hypothesis import given
from hypothesis import strategies as st

from nori_bus.recording.export.grid import Grid
from nori_bus.recording.export.samples import Feature, Key, Sample

CAMERA, ACTION = Key(Feature("camera")), Key(Feature("action"))


def frames(fps, cameras_s, actions_s):
    samples = [
        Sample(key, at_s, n)
        for key, times in ((CAMERA, cameras_s), (ACTION, actions_s))
        for n, at_s in enumerate(times)
    ]
    batches = ((sample.time_s, [sample]) for sample in sorted(samples, key=lambda sample: sample.time_s))
    return list(Grid([CAMERA, ACTION], fps, 0.5, 0).frames(batches))


def values(made):
    return [[sample.value for sample in frame.samples] for frame in made]


@given(st.lists(st.tuples(st.floats(-0.005, 0.005), st.floats(0, 0.005)), min_size=1, max_size=100))
def test_jitter_never_pairs_a_frame_with_another_ticks_action(jitters):
    cameras_s = [tick / 30 + early_s for tick, (early_s, _) in enumerate(jitters)]
    actions_s = [camera_s + late_s for camera_s, (_, late_s) in zip(cameras_s, jitters, strict=True)]
    assert values(frames(30, cameras_s, actions_s)) == [[tick, tick] for tick in range(len(jitters))]


def test_a_lost_frame_is_filled_and_a_pause_is_not():
    cameras_s = [0, 0.1, 0.29, 0.4, 2.03, 2.13]
    made = frames(10, cameras_s, [tick / 100 for tick in range(300)])
    assert values(made) == [[0, 0], [1, 10], [2, 20], [2, 30], [3, 40], [4, 203], [5, 213]]
    assert [frame.stretch == made[0].stretch for frame in made] == [True] * 5 + [False] * 2
    assert made[5].stretch == made[6].stretch


def test_frames_wait_for_every_stream():
    assert values(frames(10, [tick / 10 for tick in range(50)], [3, 3.1])) == [[30, 0], [31, 1]]
