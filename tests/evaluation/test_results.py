"""`nori-bus results`."""

import csv
import io
import json
from xml.etree import ElementTree

import PIL.Image
import pytest
from markdown_it import MarkdownIt

from tests.support.bus import refused
from tests.support.recordings import SAMPLE, run
from tests.support.runs import FIRST_RELEASE_FLIGHT, FIRST_RELEASE_RUN, Script

AWKWARD = [
    "=1+1",
    " @SUM(A1)",
    "-2",
    "000100",
    "1e5",
    "a|b <b>*c*</b> [d](e) `f` \\ &amp; $g^$",
    '\x1b[2J"h",\ni',
    "杯子",
]


def results(*arguments):
    return json.loads(run("results", *arguments, "--json").stdout)


def blind(outcomes, compared=("new", "old"), script=None, **fields):
    """`outcomes` are each block's, for new and old. The order of play alternates."""
    script = script or Script()
    for pair in outcomes:
        block, trials = script.number, list(zip(("new", "old"), pair, strict=True))
        for policy, success in trials[:: 1 if block % 4 else -1]:
            script.episode(
                success, **{"checkpoint": f"{policy}-1", **fields}, policy=policy, block=block, compared=compared
            )
    return script


def test_the_first_releases_files():
    (row,) = results(FIRST_RELEASE_RUN, FIRST_RELEASE_FLIGHT, FIRST_RELEASE_RUN)["rows"]
    counts = [row[name] for name in ("episodes", "successes", "failures", "unmarked", "starved_ticks", "interval")]
    assert counts == [3, 1, 0, 2, 16, [0.207, 1.0]]
    said = run("results", FIRST_RELEASE_RUN).stdout
    assert "sha256:7c82e25d1903  reach the dot" in said and "are in no rate: 2." in said
    (row,) = results(FIRST_RELEASE_FLIGHT)["rows"]
    assert (row["unmarked"], row["success_rate"], row["interval"]) == (2, None, None)


def test_rows_are_by_policy_checkpoint_and_task(tmp_path):
    script, same = Script(), {"policy": "a", "checkpoint": "1", "task": "cup"}
    for duration_s in (1, 2, 3, 4, 5, 60):
        script.episode(True, **same, duration_s=duration_s, takeovers=int(duration_s == 60))
    script.episode(False, **same, discarded=True, faults=9)
    for change in ({"policy": "b"}, {"checkpoint": "2"}, {"task": "pen"}):
        script.episode(False, **same | change, score=0.5, faults=1, starved_ticks=7).episode(True, **same | change)
    first, *others = results(script.write(tmp_path / "run.mcap"))["rows"]
    assert first == same | {
        **{"episodes": 6, "successes": 6, "failures": 0, "unmarked": 0, "discarded": 1},
        **{"success_rate": 1.0, "interval": [0.61, 1.0], "mean_score": None, "time_to_success_s": 3.5},
        **{"takeovers": 1, "assisted_successes": 1, "faults": 0, "starved_ticks": 0},
    }
    assert [(row["episodes"], row["mean_score"], row["faults"], row["starved_ticks"]) for row in others] == [
        (2, 0.75, 1, 7)
    ] * 3


def test_a_failure_before_any_chunk_stays_in_its_checkpoints_row(tmp_path):
    script = Script().episode(False)
    script.now_s += 1
    script.say("chunks", {"checkpoint": "1", "task": "cup"})
    script.episode(True).episode(False)
    (row,) = results(script.write(tmp_path / "run.mcap"))["rows"]
    assert (row["checkpoint"], row["episodes"], row["successes"]) == ("1", 3, 1)


def test_a_blind_trial_that_fails_before_any_chunk_stays_in_the_comparison(tmp_path):
    script = Script()
    for policy in ("old", "new"):
        script.say("chunks", {"policy": policy, "checkpoint": f"{policy}-1"})
    blind([(True, False)], script=script)
    blind([(True, False)], script=script, checkpoint=None)
    (found,) = results(script.write(tmp_path / "run.mcap"))["comparisons"]
    assert (found["checkpoints"], found["blocks"]) == (["new-1", "old-1"], 2)


@pytest.mark.parametrize(
    ("outcomes", "verdict"),
    [
        ([(True, False)] * 8, "new is better"),
        ([(False, True)] * 8, "old is better"),
        ([(True, False)] * 7 + [(True, True)] * 20, "not known yet"),
    ],
)
def test_the_verdict(tmp_path, outcomes, verdict):
    path = blind(outcomes).write(tmp_path / "run.mcap")
    assert results(path, path)["comparisons"][0]["verdict"] == verdict
    for flags in ([], ["--markdown"], ["--csv"], ["--episodes"]):
        assert verdict in run("results", path, *flags).output


def test_runs_are_pooled_only_while_the_checkpoints_are_the_same(tmp_path):
    won = [(True, False)] * 4
    scripts = [
        blind(won),
        blind(won, ("old", "new"), Script("2", start_s=99)),
        blind(won, script=Script("3", start_s=199), checkpoint="x"),
    ]
    paths = [script.write(tmp_path / f"{at}.mcap") for at, script in enumerate(scripts)]
    found = [(one["checkpoints"], one["wins"], one["winner"]) for one in results(*paths)["comparisons"]]
    assert found == [(["new-1", "old-1"], [8, 0], "new"), (["x", "x"], [4, 0], None)]


def test_a_block_needs_two_marks_and_a_discarded_trial_gives_way_to_its_repeat(tmp_path):
    script, trial = blind([(True, None), (True, True)]), {"compared": ["new", "old"], "block": 9}
    script.episode(False, policy="new", checkpoint="new-1", **trial).episode(
        True, policy="old", discarded=True, **trial
    )
    script.episode(False, policy="old", checkpoint="old-1", score=0.5, **trial)
    script.episode(True, policy="old", **trial | {"block": 10})
    path = script.write(tmp_path / "run.mcap")
    for flags, expected in (([], [2, 2, 2, 0]), (["--by-score"], [2, 2, 1, -0.25])):
        (found,) = results(path, *flags)["comparisons"]
        assert [found[name] for name in ("blocks", "blocks_left_out", "ties", "difference")] == expected


@pytest.fixture
def awkward(tmp_path):
    script = Script()
    for text in AWKWARD:
        script.episode(True, task=text, note=text)
    return script.write(tmp_path / "run.mcap")


def test_text_stays_text_in_a_spreadsheet(awkward):
    expected = [*(f"'{text}" for text in AWKWARD[:5]), AWKWARD[5], '\\x1b[2J"h",\ni', "杯子"]
    for flags, column in (([], "task"), (["--episodes"], "note")):
        rows = list(csv.DictReader(io.StringIO(run("results", awkward, "--csv", *flags).stdout)))
        assert [row[column] for row in rows] == expected
        assert flags or (rows[0]["interval_low"], rows[0]["interval_high"], rows[0]["faults"]) == ("0.207", "1.0", "0")


def test_text_stays_text_in_markdown_a_terminal_and_json(awkward):
    page = MarkdownIt().enable("table").render(run("results", awkward, "--markdown").stdout)
    cells = [row[0] for row in ElementTree.fromstring(page).find("tbody")]
    assert [cell.text for cell in cells[5:]] == [AWKWARD[5], '\\x1b[2J"h",\\ni', "杯子"] and not any(map(len, cells))
    assert "\x1b" not in run("results", awkward, "--episodes").stdout
    assert [episode["note"] for episode in results(awkward, "--episodes")["episodes"]] == AWKWARD


def test_plots(awkward, tmp_path):
    compared = blind([(True, False)] * 9, script=Script("2")).write(tmp_path / "blind.mcap")
    run("results", awkward, compared, "--plot", svg := tmp_path / "plot.SVG")
    assert "new is better" in svg.read_text() and "0 of 9" in svg.read_text()
    run("results", FIRST_RELEASE_FLIGHT, "--plot", png := tmp_path / "plot.png")
    assert PIL.Image.open(png).format == "PNG"


def test_refusals_and_warnings(awkward, tmp_path):
    assert "it has no episodes" in run("results", SAMPLE).stderr and results(SAMPLE)["rows"] == []
    assert "give one of" in run("results", awkward, "--csv", "--json", status=2).stderr
    with refused("bad_setting", "--plot needs"):
        run("results", awkward, "--plot", awkward)
    with refused("bad_input", "absent.mcap"):
        run("results", awkward, tmp_path / "absent.mcap")
    awkward.write_bytes(awkward.read_bytes()[:-30])
    assert "torn" in run("results", awkward).stderr
