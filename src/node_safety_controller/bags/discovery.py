"""Discovery of the storage files of a bag."""

import re
from pathlib import Path, PurePath

from ..config.file_loader import read_yaml
from ..errors import InputError

METADATA_FILE_NAME = "metadata.yaml"
_STORAGE_FILE_PATTERN = re.compile(
    r"(.*?)(?:_(\d+))?\.(?:(?:mcap|db3)(?:\.zstd?)?|bag(?:\.active)?)", re.I | re.S
)
SUPPORTED_FORMATS = "a rosbag2 directory, or a .mcap, .db3 or .bag file"


def _match_storage_files(directory: Path) -> dict[Path, re.Match[str]]:
    paths = (path for path in directory.iterdir() if path.is_file() and path.name[0] != ".")
    return {
        path: match
        for path in sorted(paths)
        if (match := _STORAGE_FILE_PATTERN.fullmatch(path.name))
    }


def resolve_bag_path(path: Path) -> Path:
    """Return the bag's path, given that path, its metadata file or its run's output directory."""
    if path.name == METADATA_FILE_NAME:
        return path.parent
    return path / "bag" if (path / "bag").is_dir() else path


def is_bag(path: str | Path) -> bool:
    """Return whether `path`, or a file in that directory, is named like a storage file."""
    path = resolve_bag_path(Path(path))
    return bool(
        _match_storage_files(path) if path.is_dir() else _STORAGE_FILE_PATTERN.fullmatch(path.name)
    )


def list_storage_files(path: Path, notes: list[str]) -> list[Path]:
    """Return the storage files in recording order, and append warnings to `notes`.

    Raises InputError unless `path` identifies exactly one bag.
    """
    if not (path := resolve_bag_path(path)).is_dir():
        if not path.is_file():
            raise InputError(f"{path}: no such bag; specify {SUPPORTED_FORMATS}")
        return [path]
    if not (storage_files := _match_storage_files(path)):
        raise InputError(f"{path}: contains no bag; specify {SUPPORTED_FORMATS}")
    try:
        listed_names = read_yaml(path / METADATA_FILE_NAME)["rosbag2_bagfile_information"][
            "relative_file_paths"
        ]
        listed_files = [path / PurePath(name).name for name in listed_names]
    except (InputError, KeyError, TypeError):  # metadata is written last, so a crash omits it
        listed_files = []
    if any(file in storage_files for file in listed_files):
        notes += [
            f"{file.name} is missing from the bag"
            for file in listed_files
            if file not in storage_files
        ]
        return [file for file in listed_files if file in storage_files]
    split_keys = {(re.sub(r"\d", "", match[1]), match[2]) for match in storage_files.values()}
    is_split_bag = len({stem for stem, _ in split_keys}) == 1 and all(
        split_index for _, split_index in split_keys
    )
    if len(storage_files) > 1 and not (is_split_bag and len(split_keys) == len(storage_files)):
        names = ", ".join(file.name for file in list(storage_files)[:10])
        raise InputError(f"{path}: contains several bags; specify one of {names}")
    return sorted(storage_files, key=lambda file: int(storage_files[file][2] or 0))
