"""Names a model or an adapter by the contents of its files."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kvkeep.engines.settings import Unsupported
from kvkeep.portable import map_file
from kvkeep.weights import Tensor, tensors_digest

# The loaders of both engines that read the model's own folder.
_LOAD_FORMATS = ("auto", "hf", "safetensors", "fastsafetensors", "mistral", "pt", "runai_streamer")
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".gguf")
_SETTINGS = (
    "config.json",
    "params.json",
    "adapter_config.json",
    "hf_quant_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
)


def check_load_format(name: str) -> None:
    if name not in _LOAD_FORMATS:
        raise Unsupported(
            f"the load format {name!r} is not supported, since keys must cover the weights; "
            f"use one of {', '.join(_LOAD_FORMATS)}"
        )


def model_folder(name: str, revision: str | None = None, cache: str | None = None) -> Path:
    """Where a folder, or a Hugging Face name that the engine has downloaded, lies."""
    if (path := Path(name).expanduser()).is_dir():
        return path
    from huggingface_hub import try_to_load_from_cache

    for marker in _SETTINGS:
        try:
            found = try_to_load_from_cache(name, marker, cache_dir=cache, revision=revision)
        except ValueError:
            break
        if isinstance(found, str):
            return Path(found).parent
    raise Unsupported(f"{name} is neither a folder nor in the Hugging Face cache")


def _defining_files(folder: Path) -> list[Path]:
    """Weights, settings and a model's own code. Empty files can't be mapped, and say nothing."""
    files = [
        path
        for path in folder.iterdir()
        if (path.suffix in (*_WEIGHTS, ".py") or path.name in _SETTINGS) and path.is_file()
    ]
    if not any(path.suffix in _WEIGHTS for path in files):
        raise Unsupported(f"{folder} has no weights for the keys to cover")
    return sorted(path for path in files if path.stat().st_size)


def folder_digest(folder: Path) -> bytes:
    """Reads every byte. The folder's path doesn't count."""
    files = _defining_files(folder)
    return tensors_digest(Tensor(path.name, "file", [], map_file(path)) for path in files)


def last_change_ns(folder: Path) -> int:
    """When a file that folder_digest() reads was last written, replaced or renamed."""
    files = _defining_files(folder)
    return max(max(path.stat().st_ctime_ns, path.lstat().st_ctime_ns) for path in files)


def loaded_digest(name: str, revision: str | None, cache: str | None, start_ns: int) -> bytes:
    """Of the files that an engine has loaded since `start_ns`, in the time of time.time_ns()."""
    folder = model_folder(name, revision, cache)
    digest = folder_digest(folder)
    # A hub snapshot never changes, but the engine may have just downloaded it.
    if os.path.isdir(os.path.expanduser(name)) and last_change_ns(folder) > start_ns:
        raise Unsupported(f"the files in {folder} changed while the engine started; start it again")
    return digest


def canonical(values: Mapping[str, Any]) -> str:
    """Settings as text that is equal in every process."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(name): plain(each) for name, each in value.items()}
        if isinstance(value, (set, frozenset)):
            return sorted(map(str, value))
        return list(map(plain, value)) if isinstance(value, (list, tuple)) else value

    return json.dumps(plain(values), sort_keys=True, default=str)
