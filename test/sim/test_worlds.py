"""Tests of maps, recorded pedestrians and trips, in the file formats that users save."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

Image = pytest.importorskip("PIL.Image")

from node_safety_controller import InputError
from sim_bridge.engine.episode import run_episode
from sim_bridge.scenario.loader import load_scenario
from sim_bridge.scenario.maps import read_map
from sim_bridge.scenario.pedestrians import LEAD_TIME, read_pedestrians
from sim_bridge.scenario.placement import sample_layout
from sim_bridge.scenario.world_layout import compute_box_distances

PEDESTRIAN_CSV = "id,t,x,y\n7,10,0,0\n7,11,1.5,0\n7,12,1.5,1\n9,11,5,5\n9,12,5,4\n"


def save_map(directory, pixels, name="floor.png", **overrides):
    Image.fromarray(pixels).save(directory / name)
    content = {"image": name, "resolution": 0.1, "origin": [-1, 2, 0], **overrides}
    (directory / "floor.yaml").write_text(json.dumps(content))
    return directory / "floor.yaml"


def create_scenario(directory, **content):
    (directory / "scenario.yaml").write_text(json.dumps({"physics": False, **content}))
    return load_scenario(directory / "scenario.yaml")


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.floats(-3, 3))
def test_map_walls_cover_exactly_the_occupied_boundary_pixels(tmp_path_factory, seed, yaw):
    occupied = np.random.default_rng(seed).random((9, 14)) < 0.3
    occupied[::3, ::3] = False  # leaves few interior pixels, which walls do not cover
    pixels = np.where(occupied, 0, 254).astype(np.uint8)
    occupancy_map = read_map(save_map(tmp_path_factory.mktemp("map"), pixels, origin=[-1, 2, yaw]))
    row, column = np.indices(occupied.shape).reshape(2, -1)
    x, y = (column + 0.5) * 0.1, (8.5 - row) * 0.1  # the first row is the top
    centers = np.c_[
        x * math.cos(yaw) - y * math.sin(yaw) - 1, x * math.sin(yaw) + y * math.cos(yaw) + 2
    ]
    cover_counts = (
        (compute_box_distances(centers, occupancy_map.walls) < 0)
        .sum(axis=1)
        .reshape(occupied.shape)
    )
    padded = np.pad(occupied, 1)
    interior_mask = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    assert (cover_counts == occupied & ~interior_mask).all()
    assert (occupancy_map.is_free(centers) == ~occupied.ravel()).all()


def create_office_pixels():
    """Return the map image of two 4 m rooms connected by a door."""
    pixels = np.pad(np.full((40, 80), 254, np.uint8), 2)
    pixels[:30, 41:43] = 0
    return pixels


@pytest.mark.parametrize(
    ("convert", "name", "keys"),
    [
        (lambda pixels: pixels, "floor.pgm", {"mode": "Trinary"}),
        (lambda pixels: 255 - pixels, "floor.png", {"negate": 1}),
        (lambda pixels: np.dstack([pixels] * 3), "floor.bmp", {}),
        (lambda pixels: pixels.astype(np.uint16) * 257, "floor.png", {}),
        (lambda pixels: (100 * (pixels == 0)).astype(np.uint8), "floor.png", {"mode": "raw"}),
    ],
)
def test_all_map_formats_give_identical_walls(tmp_path, convert, name, keys):
    expected = read_map(save_map(tmp_path, create_office_pixels()))
    actual = read_map(save_map(tmp_path, convert(create_office_pixels()), name, **keys))
    assert np.array_equal(expected.walls, actual.walls)
    assert np.array_equal(expected.free, actual.free)


def test_robots_navigate_between_map_rooms(tmp_path):
    save_map(tmp_path, create_office_pixels())
    routes = [{"start": [0, 5.5], "goal": [6.5, 5.5]}, {"start": [6.5, 4], "goal": [0, 4]}]
    for trips in ({"routes": routes}, {"pattern": "random"}):
        scenario = create_scenario(tmp_path, map="floor.yaml", fleet={"count": 2}, trips=trips)
        assert run_episode(scenario, 0).summary["success_rate"] == 1


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PEDESTRIAN_CSV.replace("\n", "\r\n"),
        PEDESTRIAN_CSV.replace(",", ";").replace("1.5", "1,5"),
        "Walks of 3 May\n\n" + PEDESTRIAN_CSV.upper().replace(",", "\t") + "\t\t\t\n\n",
        PEDESTRIAN_CSV.replace(",", " "),
        "\n".join(
            [(lines := PEDESTRIAN_CSV.splitlines())[0], *lines[3:0:-1], *lines[4:], lines[1]]
        ),
    ],
)
def test_all_csv_dialects_give_identical_pedestrians(tmp_path, text):
    (tmp_path / "walks.csv").write_text(text, newline="")
    pedestrians = read_pedestrians(tmp_path / "walks.csv")
    assert pedestrians.get_states(1.5)[1] == pytest.approx(
        np.array([(1.5, 0.5, 0, 1), (5, 4.5, 0, -1)])
    )
    # The backward difference does not anticipate the turn.
    assert pedestrians.get_states(1.0)[1][0] == pytest.approx((1.5, 0, 1.5, 0))
    assert [
        len(pedestrians.get_states(t)[0])
        for t in (-LEAD_TIME - 0.1, -LEAD_TIME + 0.1, 2.1 + LEAD_TIME)
    ] == [0, 1, 0]


@given(st.text('idtxy,;\n 01.-e"', max_size=60))
def test_arbitrary_pedestrian_csv_is_parsed_or_rejected(tmp_path_factory, text):
    (path := tmp_path_factory.mktemp("walks") / "walks.csv").write_text("id,t,x,y\n" + text)
    try:
        assert np.isfinite(read_pedestrians(path).get_states(0.0)[1]).all()
    except InputError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PEDESTRIAN_CSV.replace("x,", "east,"), "no header"),
        (PEDESTRIAN_CSV.replace("5,4", "5,four"), "line 6"),
        (PEDESTRIAN_CSV.replace("1.5,1", "1,5,1"), "line 4"),
        (PEDESTRIAN_CSV.replace("1.5", "1500"), "meters"),
        ("id,t,x,y\n", "two samples"),
        ("id,t,x,y\n1,0,0,0\n1,400,0.5,0\n", "t in seconds"),
    ],
)
def test_invalid_pedestrian_csv_is_rejected_with_cause(tmp_path, text, message):
    (tmp_path / "walks.csv").write_text(text)
    with pytest.raises(InputError, match=rf"people\.file: .*walks\.csv: .*{message}"):
        create_scenario(tmp_path, people={"file": "walks.csv"}, trips={})


@pytest.mark.parametrize(("start", "driven_into"), [((0, -4), 1), ((0, -0.1), 0)])
def test_robot_is_at_fault_only_when_moving_toward_pedestrian(tmp_path, start, driven_into):
    csv_text = (
        "id,t,x,y\n1,0,0,0\n1,4,0,0\n1,8,0,0"
        if driven_into
        else "id,t,x,y\n1,0,0,-6\n1,4,0,0\n1,8,0,6"
    )
    (tmp_path / "walks.csv").write_text(csv_text)
    trips = {"routes": [{"start": start, "goal": (0, 5)}], "speed": 0.5}
    people = {"file": "walks.csv", "start": 0}
    scenario = create_scenario(tmp_path, fleet={"count": 1}, trips=trips, people=people)
    summary = run_episode(scenario, 0, filtered=False).summary
    assert (summary["collisions"], summary["people_driven_into"]) == (1, driven_into)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"map": "missing.yaml"}, "map: .*missing.yaml"),
        ({"map": "floor.yaml", "trips": {"radius": 9}}, "starts in an obstacle"),
        ({"trips": {"pattern": "random", "area": 0.1}}, "do not fit"),
        ({"trips": {"routes": [{"start": [0, 0], "goal": [1, 1]}]}}, "one route per robot"),
        ({"map": "~nobody-at-all/a.yaml"}, "map: "),
        (
            {
                "map": "floor.yaml",
                "fleet": {"count": 1},
                "trips": {"routes": [{"start": [0, 4], "goal": [50, 4]}]},
            },
            "off the map",
        ),
        ({"people": {"flow": 1, "start": 3}}, "cannot be combined with flow"),
        ({"trips": {}, "fleet": {"spacing": 2}}, "applies only to a chase"),
        ({"trips": {"area": 3}}, "pattern: random"),
        ({"trips": {}, "target": {}}, "applies only to a chase"),
        ({"fleet": {"config": ["holonomic", "jackal"]}}, "one robot type"),
        ({"fleet": {"freeze": {"robot": 8, "at": 1}}}, "less than count"),
    ],
)
def test_infeasible_world_is_rejected(tmp_path, content, message):
    save_map(tmp_path, create_office_pixels())
    with pytest.raises(InputError, match=message):
        sample_layout(create_scenario(tmp_path, **content), 0)


def test_fully_occupied_map_and_start_after_recording_are_rejected(tmp_path):
    save_map(tmp_path, create_office_pixels() * 0)
    (tmp_path / "walks.csv").write_text(PEDESTRIAN_CSV)
    with pytest.raises(InputError, match="no traversable free space"):
        sample_layout(create_scenario(tmp_path, map="floor.yaml", trips={"pattern": "random"}), 0)
    with pytest.raises(InputError, match="the end of the recording"):
        sample_layout(
            create_scenario(tmp_path, people={"file": "walks.csv", "start": 9}, trips={}), 0
        )


def test_kinematic_world_matches_pybullet_first_contact(tmp_path):
    pytest.importorskip("pybullet")
    world = {"fleet": {"count": 2, "config": ["holonomic", "jackal"]}, "trips": {}, "duration": 3}
    episodes = [
        run_episode(create_scenario(tmp_path, **world, physics=physics), 0, False)
        for physics in (True, False)
    ]
    (physics_contact, *_), (kinematic_contact, *_) = (
        episode.animation["contacts"] for episode in episodes
    )
    assert physics_contact == pytest.approx(kinematic_contact, abs=0.04)
