"""Opening a model that was made elsewhere, with the settings that follow its name."""

from collections.abc import Mapping
from math import isfinite
from pathlib import Path

from nas.models.names import SETTINGS, TIMM, TORCHVISION, label, names_onnx
from nas.progress import Progress
from search_spaces.errors import InputError
from search_spaces.importing.models import Foreign, downloaded, licence_of, own_model, timm_model
from search_spaces.importing.torchvision_models import pending_download, torchvision_model
from search_spaces.user_code import load_object


def open_foreign(
    name: str, settings: Mapping[str, str], weights: bool, progress: Progress
) -> Foreign:
    """Published weights are downloaded only if `weights` are wanted, and no file replaces them."""
    _check(name, settings)
    is_published = weights and "weights" not in settings
    if name.startswith(TIMM):
        foreign = _from_timm(name.removeprefix(TIMM), is_published, progress)
    elif name.startswith(TORCHVISION):
        foreign = _from_torchvision(name.removeprefix(TORCHVISION), is_published, progress)
    elif names_onnx(name):
        from nas.models.onnx_model import onnx_model

        foreign = onnx_model(Path(name).expanduser(), settings.get("output"))
    else:
        foreign = own_model(lambda: load_object(name), label(name))
    if "weights" in settings:
        file = Path(settings["weights"]).expanduser()
        foreign = foreign.with_checkpoint(file, settings.get("key"))
        foreign = foreign._replace(credit=f"{file.name}, in {label(name)}")
    if "classes" in settings:
        foreign = foreign._replace(classes=_class_names(settings["classes"]))
    if "mean" in settings or "std" in settings:
        foreign = foreign._replace(
            mean=_numbers("mean", settings.get("mean", "0")),
            std=_numbers("std", settings.get("std", "1")),
        )
    return foreign._replace(output=settings.get("output"))


def _check(name: str, settings: Mapping[str, str]) -> None:
    if unknown := [setting for setting in settings if setting not in SETTINGS]:
        raise InputError(f"a model has no setting {unknown[0]}=; it has: {', '.join(SETTINGS)}")
    if "key" in settings and "weights" not in settings:
        raise InputError("key= chooses from a checkpoint; give that with weights=")
    if "weights" in settings and names_onnx(name):
        raise InputError("an ONNX file holds its own weights; leave weights= out")


def _from_timm(name: str, pretrained: bool, progress: Progress) -> Foreign:
    if not pretrained or downloaded(name):
        return timm_model(name, pretrained)
    progress.note(f"Downloading {TIMM}{name} (licence: {licence_of(name)}) from Hugging Face.")
    with progress.paused():
        return timm_model(name, pretrained)


def _from_torchvision(name: str, pretrained: bool, progress: Progress) -> Foreign:
    if not (pretrained and (url := pending_download(name))):
        return torchvision_model(name, pretrained)
    progress.note(f"Downloading {TORCHVISION}{name} from {url}.")
    with progress.paused():
        return torchvision_model(name, pretrained)


def _class_names(value: str) -> tuple[str, ...]:
    """Reads names with commas between them, or a text file with a name on each line."""
    names = value.split(",")
    if len(names) == 1:
        try:
            names = Path(value).expanduser().read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError):
            raise InputError(
                f"classes={value} is neither names with commas between them nor a UTF-8 text file"
            ) from None
    return tuple(name.strip() for name in names if name.strip())


def _numbers(setting: str, value: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, value.strip("[]() ").split(",")))
    except ValueError:
        numbers = ()
    if len(numbers) not in (1, 3) or not all(map(isfinite, numbers)):
        raise InputError(f"{setting}= takes one number or three, as in 0.5,0.4,0.5, not {value!r}")
    return numbers
