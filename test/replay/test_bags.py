import shutil
import sqlite3
from contextlib import closing, suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

pytest.importorskip("rosbags")
from mcap.writer import Writer
from recordings import EPOCH, BagBuilder

from node_safety_controller import InputError
from node_safety_controller.bags import is_bag, open_bag
from node_safety_controller.bags.typestore import ODOMETRY, SCAN, get_message_typestore

BAG_FORMATS = [
    *(("cdr", "MCAP", mode) for mode in (None, "FILE", "MESSAGE", "STORAGE")),
    *(("cdr", "SQLITE3", mode) for mode in (None, "FILE", "MESSAGE")),
    *(("ros1", "", mode) for mode in (None, "BZ2", "LZ4")),
]


def read_bag(path):
    with open_bag(path) as bag:
        rows = [
            (topic, round(t - EPOCH, 4), message.ranges[90] if topic == "/scan" else 0)
            for topic, t, message in bag.read_messages(bag.topics)
        ]
        return rows, bag.notes


def get_storage_file(path):
    return (
        path if path.is_file() else next(file for file in path.iterdir() if file.suffix != ".yaml")
    )


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    directory = tmp_path_factory.mktemp("odd ?#% name")
    return (
        {
            bag_format: BagBuilder(bag_format[0])
            .record_wall_approach(beams=1440)
            .write(directory / f"{i}.bag", *bag_format[1:])
            for i, bag_format in enumerate(BAG_FORMATS)
            if bag_format[1] != "SQLITE3"
        }
        | {  # the writer rejects this directory name
            bag_format: shutil.move(
                BagBuilder()
                .record_wall_approach(beams=1440)
                .write(tmp_path_factory.mktemp("b") / "b", *bag_format[1:]),
                directory / str(i),
            )
            for i, bag_format in enumerate(BAG_FORMATS)
            if bag_format[1] == "SQLITE3"
        }
    )


@pytest.mark.parametrize("bag_format", BAG_FORMATS, ids=str)
def test_every_format_reads_identically_as_directory_or_file(bags, bag_format):
    rows, notes = read_bag(bags[bag_format])
    assert len(rows) == 280 and not notes and is_bag(bags[bag_format])
    assert (
        rows == read_bag(bags[BAG_FORMATS[0]])[0] == read_bag(get_storage_file(bags[bag_format]))[0]
    )
    assert [row[1] for row in rows] == sorted(row[1] for row in rows)


@pytest.mark.parametrize(
    "bag_format",
    [bag_format for bag_format in BAG_FORMATS if bag_format[2] in (None, "BZ2", "LZ4")],
    ids=str,
)
def test_truncated_bag_yields_preceding_messages_and_note(bags, bag_format, tmp_path):
    data = get_storage_file(bags[bag_format]).read_bytes()
    (truncated_path := tmp_path / "cut").write_bytes(data[: len(data) * 2 // 3])
    rows, notes = read_bag(truncated_path)
    assert len(rows) > 100 and rows[:100] == read_bag(bags[bag_format])[0][:100]
    assert "truncated" in notes[0]


def test_sqlite_rows_are_recovered_without_interior_pages(tmp_path):
    complete_path = get_storage_file(
        BagBuilder().record_wall_approach(60, 40).write(tmp_path / "bag", "SQLITE3")
    )
    (truncated_path := tmp_path / "cut.db3").write_bytes(complete_path.read_bytes()[:1_000_000])
    rows = read_bag(truncated_path)[0]
    assert len(rows) > 1000 and rows == read_bag(complete_path)[0][: len(rows)]


@settings(max_examples=60)
@given(st.sampled_from(BAG_FORMATS), st.floats(0, 1), st.binary(max_size=8), st.booleans())
@example(("cdr", "SQLITE3", None), 0.03125, b"", True)  # truncated within the topics table
def test_any_corruption_is_tolerated_or_raises_input_error(
    bags, tmp_path_factory, bag_format, fraction, noise, truncate
):
    data = get_storage_file(bags[bag_format]).read_bytes()
    offset, path = int(fraction * len(data)), tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data[:offset] + noise + (b"" if truncate else data[offset + len(noise) :]))
    with suppress(InputError), open_bag(path) as bag:
        assert sum(1 for _ in bag.read_messages(bag.topics)) <= 280


def test_write_ahead_log_of_killed_recorder_is_read_and_preserved(bags, tmp_path):
    live_path = shutil.copy(get_storage_file(bags["cdr", "SQLITE3", None]), tmp_path / "live.db3")
    with closing(sqlite3.connect(live_path, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("DROP TABLE message_definitions")  # as before Iron
        database.execute(
            "INSERT INTO messages SELECT id + 999, topic_id, timestamp, data FROM messages"
        )
        for suffix in ("", "-wal"):
            shutil.copy(f"{live_path}{suffix}", tmp_path / f"killed.db3{suffix}")
    assert len(read_bag(tmp_path / "killed.db3")[0]) == 560
    assert (tmp_path / "killed.db3-wal").stat().st_size


def test_split_bag_without_metadata_is_read_in_order(tmp_path):
    (directory := tmp_path / "split").mkdir()
    for split_index in range(12):
        (recording := BagBuilder()).add_odometry(split_index, 0.0, 0.0)
        get_storage_file(recording.write(tmp_path / str(split_index))).rename(
            directory / f"run_{split_index}.mcap"
        )
    assert [t for _, t, _ in read_bag(directory)[0]] == list(range(12))
    (directory / "metadata.yaml").write_text(
        "rosbag2_bagfile_information: {relative_file_paths: [run_0.mcap, gone.mcap]}"
    )
    assert read_bag(directory) == ([("/odom", 0.0, 0)], ["gone.mcap is missing from the bag"])
    (directory / "metadata.yaml").rename(directory / "other.mcap")
    with pytest.raises(InputError, match="several bags"):
        read_bag(directory)


def test_unchunked_ros1_mcap_is_sorted_and_skips_undecodable_message(tmp_path):
    with (path := tmp_path / "old.mcap").open("wb") as stream:
        writer = Writer(stream, use_chunking=False)
        writer.start("ros1")
        schema = writer.register_schema("nav_msgs/Odometry", "ros1msg", b"")
        channel = writer.register_channel("odom", "ros1", schema)
        valid_message = get_message_typestore("ros1").serialize_ros1(
            BagBuilder("ros1").create_message("nav_msgs/Odometry"), *ODOMETRY
        )
        for time, data in ((3, valid_message), (1, valid_message), (2, b"junk")):
            writer.add_message(channel, round(EPOCH) * 10**9 + time * 10**8, bytes(data), 0)
        writer.finish()
    rows, notes = read_bag(path)
    assert rows == [("/odom", 0.1, 0), ("/odom", 0.3, 0)] and "skipped 1 message(s)" in notes[0]


def test_topic_is_selected_by_name_then_by_type(tmp_path):
    recording = BagBuilder().record_wall_approach(0.2, prefix="/a")
    recording.add_wall_scan(0.0, 1.0, "/rear")
    with open_bag(recording.write(tmp_path / "bag")) as bag:
        assert (
            bag.select_topic("odom", ODOMETRY) == "/a/odom"
            and bag.select_topic("rear", SCAN) == "/rear"
        )
        assert bag.select_topic("cloud", ["sensor_msgs/msg/PointCloud2"]) is None
        with pytest.raises(InputError, match="/a/scan, /rear"):
            bag.select_topic("scan", SCAN)


def test_path_that_is_not_a_bag_is_rejected(tmp_path):
    (tmp_path / "notes.csv").write_text("t,x")
    assert not is_bag(tmp_path) and not is_bag(tmp_path / "notes.csv")
    for name in ("", "notes.csv", "absent.mcap"):
        with pytest.raises(InputError, match="rosbag2 directory"):
            read_bag(tmp_path / name)
