import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_safety_controller import Config, InputError, load_config
from node_safety_controller.config.ros_parameters import (
    flatten_parameters,
    nest_parameters,
    read_sections,
    write_sections,
)

VALID_YAML = """\
/**:
  ros__parameters:
    robot:
      kinematics: differential
      radius: 0.2
      max_speed: 1.0
      max_yaw_rate: 2.0
      max_accel: 2.0
      max_yaw_accel: 4.0
      delay: 0.1
    margin: 0.05
    sources: [scan]
    scan:
      mount: [0.1, 0.0, 0.0]
"""


@pytest.fixture(scope="module")
def load_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "robot.yaml"

    def load_content(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return load_content


@pytest.mark.parametrize(
    "content",
    [
        VALID_YAML.encode("utf-8-sig"),
        VALID_YAML.encode("utf-16"),
        VALID_YAML.replace("\n", "\r\n"),
        "---\n# my robot\n\n" + VALID_YAML.replace("\n", "  \n\n"),
        VALID_YAML.replace(".0\n", "\n").replace("0.0, 0.0", "0, 0"),
        VALID_YAML.replace("0.05", "5e-2"),
        VALID_YAML.replace("0.2", '"0.2"'),
        VALID_YAML.replace("differential", "Differential"),
        VALID_YAML.replace("[scan]", "scan"),
        VALID_YAML.replace("[scan]", "!!python/tuple [scan]"),  # as launch_ros writes it
        VALID_YAML.replace("scan:\n      mount", "scan.mount"),
        VALID_YAML.replace("/**", "safety_filter"),
        VALID_YAML.replace("/**", "/robot_1/safety_filter"),
        VALID_YAML + "planner_server:\n  ros__parameters: {margin: 9}\n",
    ],
)
def test_equivalent_encodings_and_spellings_load_the_same_config(load_content, content):
    assert load_content(content) == load_content(VALID_YAML)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_speed", "max_sped", "robot.max_sped: unknown key; did you mean 'max_speed'"),
        ("margin", "Margin", "Margin: unknown key; did you mean 'margin'"),
        ("    scan:", "    scna:", "scna: unknown key; did you mean 'scan'"),
        ("mount", "mont", "scan.mont: unknown key; did you mean 'mount'"),
        ("max_accel: 2.0", "max_accel: -2", "robot.max_accel: should be greater than 0"),
        ("max_accel: 2.0", "max_accel: .nan", "robot.max_accel: should be"),
        ("max_accel: 2.0", "max_accel: true", "robot.max_accel: must be a number"),
        ("max_accel: 2.0", "max_accel: 2,0", "robot.max_accel: should be a valid number"),
        ("      delay: 0.1\n", "", "robot.delay: is missing"),
        ("      radius: 0.2\n", "", "exactly one of radius and footprint"),
        ("radius: 0.2", "footprint: '[[1, 2'", "robot.footprint: write the polygon as"),
        ("radius: 0.2", "footprint: '[[1, 1], [1, -1], [-1, 1], [-1, -1]]'", "edges cross"),
        ("radius: 0.2", "footprint: '[[1, 1], [2, 2], [3, 3]]'", "has no area"),
        ("differential", "ackermann", "wheelbase is missing"),
        ("radius: 0.2", "radius: 0.2\n      min_speed: 0.1", "for ackermann kinematics only"),
        ("margin: 0.05", "command_type: ackermann", "needs ackermann kinematics"),
        ("0.0, 0.0]", "0.0]", "write mount as"),
        ("mount: [0.1, 0.0, 0.0]", "max_height: 1", "does not apply to type scan"),
        ("[scan]", "[scan, rear]", "rear.type: should be 'scan'"),
        ("[scan]", "[scan", "bad YAML at line"),
        ("    margin: 0.05", "    margin: 0.05\n    margin: 0", "duplicate key"),
        ("    margin: 0.05", "    robot.radius: 0.1", "robot.radius: is set twice"),
        ("0.05", "!!python/object/apply:os.getcwd []", "bad YAML"),
        ("ros__parameters", "ros_parameters", "ros__parameters"),
        ("/**", "planner_server", "needs exactly one for safety_filter"),
        (VALID_YAML, "", "contains no settings"),
        ("0.05", "[" * 5000, "bad YAML"),
        ("0.05", "&a [*a]", "limit"),
        ("0.05", "0" * 1_000_000, "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_file_error_names_file_and_cause_in_one_line(load_content, old, new, message):
    with pytest.raises(InputError, match=r"robot\.yaml") as error:
        load_content(VALID_YAML.replace(old, new))
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_alias_expansion_beyond_limit_is_rejected(load_content):
    levels = "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}*a{i}]\n" for i in range(12))
    with pytest.raises(InputError, match="limit"):
        load_content("a0: &a0 [0]\n" + levels)


def test_missing_file_error_lists_shipped_configs():
    with pytest.raises(InputError, match="differential, f1tenth"):
        load_config("nowhere.yaml")


def test_footprint_round_trips_through_parameters(load_content):
    config = load_content(
        VALID_YAML.replace("radius: 0.2", 'footprint: "[[0.3, 0.4], [-0.1, 0.1], [0, -0.1]]"')
    )
    assert config.robot.outer_radius == pytest.approx(0.5)
    assert Config.from_parameters(config.to_parameters()) == config


def test_config_without_sources_round_trips_through_flat_parameters(make_config):
    config = make_config(sources=[])
    assert (
        Config.from_parameters(nest_parameters(flatten_parameters(config.to_parameters()), ""))
        == config
    )


@given(st.integers(0, len(VALID_YAML)), st.integers(0, 12), st.text(max_size=6))
def test_any_edit_yields_config_or_input_error(load_content, offset, deleted_count, text):
    try:
        config = load_content(
            (VALID_YAML[:offset] + text + VALID_YAML[offset + deleted_count :]).encode(
                errors="replace"
            )
        )
    except InputError as error:
        assert "robot.yaml" in str(error)
    else:
        assert config.robot.max_accel > 0


@given(st.text(st.characters(codec="utf-8")) | st.sampled_from(["yes", "1e3", "007", "null"]))
def test_written_strings_are_read_back_as_strings(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    write_sections(path, {"/**": {"a": {"b": text}}})
    assert read_sections(path) == {"/**": {"a.b": text}}
