"""Finding the files of a published model, in a folder or on Hugging Face."""

import json
import os
import re
from pathlib import Path
from typing import Any

Source = str | os.PathLike[str]


def pretrained_file(source: Source, filename: str) -> Path:
    """The path of a model's file, such as "tokenizer.json". `source` is a folder or a Hugging Face name.

    A file from Hugging Face is downloaded once, into its usual cache. That needs the `hub` extra.
    """
    folder = Path(source).expanduser()
    if folder.is_dir():
        if not (folder / filename).is_file():
            raise FileNotFoundError(f"from_pretrained: the folder {folder} has no {filename}.")
        return folder / filename
    if not isinstance(source, str) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise FileNotFoundError(
            f"from_pretrained: {str(source)!r} is neither a folder nor a Hugging Face name such as "
            "'distilbert/distilgpt2'."
        )
    return _download(source, filename)


def _download(name: str, filename: str) -> Path:
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError as error:
        raise ImportError(
            f"from_pretrained: {name!r} is not a folder, and fetching it from Hugging Face needs "
            "huggingface_hub. Run: pip install huggingface_hub"
        ) from error
    try:
        return Path(hf_hub_download(name, filename))
    except errors.LocalEntryNotFoundError as error:  # a kind of EntryNotFoundError, so it goes first
        raise ConnectionError(
            f"from_pretrained: {filename} of {name!r} is not in the cache, and Hugging Face could not be "
            "reached. Check the network and HF_HUB_OFFLINE, or pass a folder that holds the model's files."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise FileNotFoundError(
            f"from_pretrained: {name!r} is neither a folder nor a model that you can read on Hugging Face. "
            "Check the name; for a private or gated model, log in first."
        ) from error
    except errors.EntryNotFoundError as error:
        raise FileNotFoundError(f"from_pretrained: {name!r} on Hugging Face has no {filename}.") from error


def read_config(source: Source) -> dict[str, Any]:
    path = pretrained_file(source, "config.json")
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"from_pretrained: {path} is not JSON: {error}.") from None
    if not isinstance(config, dict):
        raise ValueError(f"from_pretrained: {path} must hold a JSON object, not a {type(config).__name__}.")
    return config


def unsupported(model: str, source: Source, config: dict[str, Any], supported: str) -> ValueError:
    found = config.get("model_type", config.get("architecture"))
    return ValueError(
        f"{model}.from_pretrained: the architecture of {str(source)!r} is {found!r}, which is not supported. "
        f"It loads {supported}. For another, write the model and use layers.load_torch_state."
    )
