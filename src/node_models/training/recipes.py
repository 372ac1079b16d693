"""Model kinds, with the architecture and recipe class of each."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from node_safety_controller.config.file_loader import RECIPE, locate_file, read_yaml
from node_safety_controller.config.validation import AnyCase, Settings, validate_settings

from ..forecaster.settings import ForecasterArchitecture, ForecasterRecipe
from ..settings import ChaserArchitecture, ChaserRecipe, DriverArchitecture, DriverRecipe

AnyArchitecture = ChaserArchitecture | DriverArchitecture | ForecasterArchitecture
AnyRecipe = ChaserRecipe | DriverRecipe | ForecasterRecipe


class ModelKind(NamedTuple):
    architecture: Any
    recipe: Any


MODEL_KINDS = {
    "chaser": ModelKind(ChaserArchitecture, ChaserRecipe),
    "driver": ModelKind(DriverArchitecture, DriverRecipe),
    "forecaster": ModelKind(ForecasterArchitecture, ForecasterRecipe),
}


class _KindSelector(Settings):
    kind: Annotated[Literal["chaser", "driver", "forecaster"], AnyCase]


def get_model_kind(model: Any, origin: object, key: str) -> ModelKind:
    """Return the kind of the unvalidated architecture `model`. `origin` and `key` label errors."""
    fields = model if isinstance(model, dict) else {}
    kind_field = {"kind": fields.get("kind", "forecaster" if "role" in fields else "chaser")}
    return MODEL_KINDS[validate_settings(_KindSelector, kind_field, origin, (key,)).kind]


def load_recipe(name: str | Path) -> AnyRecipe:
    path = locate_file(name, RECIPE)
    data = read_yaml(path)
    return validate_settings(get_model_kind(data.get("model"), path, "model").recipe, data, path)
