"""What colcon needs beyond pyproject.toml: the layout, and the files of an ament package."""

from pathlib import Path

from setuptools import find_packages, setup

PACKAGE = "node_safety_controller"


def files_in(folder: Path) -> list[str]:
    return sorted(str(path) for path in folder.iterdir() if path.is_file())


shared = [Path("launch"), Path("config"), *filter(Path.is_dir, sorted(Path("config").iterdir()))]

setup(
    name=PACKAGE,
    python_requires=">=3.12",
    package_dir={"": "src"},
    packages=find_packages("src"),
    package_data={"": ["py.typed", "*.html", "*.js"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (f"share/{PACKAGE}", ["package.xml"]),
        (f"lib/{PACKAGE}", files_in(Path("scripts"))),
        *((f"share/{PACKAGE}/{folder}", files_in(folder)) for folder in shared),
    ],
)
