import re

import pytest
from doc_examples import DOCS, read_code_blocks

from node_models.forecaster.settings import (
    DataOptions,
    ForecasterArchitecture,
    ForecasterRecipe,
    GeneratedData,
)
from node_safety_controller import Status, load_config
from node_safety_controller.config.parameters import Options, Robot, Source

PAGES = sorted((*DOCS.rglob("*.md"), *DOCS.parent.glob("*.md")))


def test_reference_documents_every_parameter_and_status():
    text = (DOCS / "reference.md").read_text()
    names = [*Options.model_fields, *Robot.model_fields, *Source.model_fields]
    assert [
        name for name in names + [status.value for status in Status] if f"`{name}`" not in text
    ] == []


def test_troubleshooting_has_row_for_every_status():
    text = (DOCS / "troubleshooting.md").read_text()
    assert [status.value for status in Status if f"\n| `{status.value}` |" not in text] == []


@pytest.mark.parametrize(
    "snippet", read_code_blocks("your-robot.md", "yaml") + read_code_blocks("fleets.md", "yaml")
)
def test_example_configs_load(tmp_path, snippet):
    base_config = read_code_blocks("reference.md", "yaml")[0].partition("    sources:")[0]
    (tmp_path / "robot.yaml").write_text(base_config + snippet)
    config = load_config(tmp_path / "robot.yaml")
    assert len(config.sources) > 1 or len(config.keep_out) == 2


def test_docs_cover_every_forecaster_recipe_key():
    text = (DOCS / "training.md").read_text() + (DOCS / "models.md").read_text()
    settings_classes = ForecasterRecipe, ForecasterArchitecture, DataOptions, GeneratedData
    names = [name for settings_class in settings_classes for name in settings_class.model_fields]
    assert [name for name in names if not re.search(rf"[`.]{name}[`:]", text)] == []


def test_model_examples_print_documented_values(capsys):
    pytest.importorskip("torch")
    for snippet in (
        *read_code_blocks("models.md", "python"),
        read_code_blocks("training.md", "python")[0],
    ):
        exec(snippet, {})
    printed_values = list(map(float, re.findall(r"-?\d+\.\d*", capsys.readouterr().out)))
    assert printed_values[0] == pytest.approx(0.8**0.2, abs=1e-4)
    assert printed_values[1:] == pytest.approx([2.8, -0.87, 3.4, -0.93], abs=0.2)


def test_python_example_prints_documented_output(capsys):
    exec(read_code_blocks("your-robot.md", "python")[-1], {})
    assert capsys.readouterr().out == "(0.5, 0.0, 0.0) Status.PASSED\n"


def test_fleet_example_prints_documented_output(capsys):
    exec(read_code_blocks("fleets.md", "python")[0], {})
    assert capsys.readouterr().out == "[0.05 0.   0.  ] Status.LIMITED \n"


def test_no_table_is_empty():
    for page in PAGES:
        assert not re.search(r"--- \|\n(?!\|)", page.read_text()), page


def test_figure_tables_have_one_number_per_cell():
    pages = list((DOCS / "figures").glob("*.md"))
    assert pages
    for page in pages:
        rows = re.findall(r"^\|.*", page.read_text(), re.MULTILINE)
        assert [row for row in rows if re.search(r"[\d%] ?(/|;|±) ?\W?\d", row)] == [], page


def test_manual_names_only_existing_benchmarks():
    for page in PAGES:
        for module in re.findall(r"-m (benchmarks\.[a-z_]+\.[a-z_]+)", page.read_text()):
            assert (DOCS.parent / f"{module.replace('.', '/')}.py").is_file(), (page, module)


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def read_local_links(page):
    """Return (target path, anchor) for each link of `page` that is not a URL."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / name if name else page).resolve(), anchor) for name, anchor in links]


def test_every_link_between_pages_resolves():
    for page in PAGES:
        for target, anchor in read_local_links(page):
            assert target.is_file(), (page, target)
            assert not anchor or anchor in read_anchors(target), (page, target, anchor)


def test_readme_links_to_every_page():
    targets = {target for target, _ in read_local_links(DOCS.parent / "README.md")}
    assert [page for page in DOCS.rglob("*.md") if page.resolve() not in targets] == []
