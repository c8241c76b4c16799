"""Finding the files of a published model, in a folder or on Hugging Face."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vbtensor.extend import replacing

Source = str | os.PathLike[str]

_MAX_CONFIG_BYTES = 2**24
_COMPANIONS = (
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
    "generation_config.json", "preprocessor_config.json",
)  # fmt: skip


def pretrained_file(source: Source, filename: str, revision: str | None = None) -> Path:
    """The path of a model's file, such as "tokenizer.json". `source` is a folder or a Hugging Face name.

    A file from Hugging Face is downloaded once, into its usual cache. That needs the `hub` extra.
    `revision` is a branch, a tag or a commit there.
    """
    folder = Path(source).expanduser()
    if folder.is_dir():
        if revision is not None:
            raise ValueError(f"from_pretrained: {folder} is a folder, which has no revision {revision!r}.")
        if not (folder / filename).is_file():
            raise FileNotFoundError(f"from_pretrained: the folder {folder} has no {filename}.")
        return folder / filename
    if not isinstance(source, str) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise FileNotFoundError(
            f"from_pretrained: {str(source)!r} is neither a folder nor a Hugging Face name such as "
            "'distilbert/distilgpt2'."
        )
    return _download(source, filename, revision)


def load_tokenizer(source: Source, revision: str | None = None) -> Any:
    """A model's `tokenizers.Tokenizer`, set neither to pad nor to truncate. It needs the `hub` extra."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise ImportError("Turning text into tokens needs tokenizers. Run: pip install tokenizers") from None
    path = pretrained_file(source, "tokenizer.json", revision)
    try:
        settings = json.loads(path.read_bytes()) | {"padding": None, "truncation": None}
        tokenizer = Tokenizer.from_str(json.dumps(settings))
    except Exception as error:  # it raises no narrower kind
        raise ValueError(f"load_tokenizer: {path} cannot be read: {error}") from None
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # needed from version 1.0 on


def copy_pretrained_files(source: Source, folder: Source, revision: str | None = None) -> None:
    """Copy whichever of a model's tokenizer, chat template and preprocessing settings are to be had.

    They replace any that `folder` has. With what `save_pretrained` writes, it then needs no network.
    """
    pretrained_file(source, "config.json", revision)  # raises if there is no such model
    for name in _COMPANIONS:
        try:
            content = pretrained_file(source, name, revision).read_bytes()
        except (FileNotFoundError, ConnectionError):
            Path(folder, name).unlink(missing_ok=True)  # another model's would be taken for this one's
            continue
        with replacing(Path(folder, name)) as draft:
            draft.write_bytes(content)


def _download(name: str, filename: str, revision: str | None = None) -> Path:
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError as error:
        raise ImportError(
            f"from_pretrained: {name!r} is not a folder, and fetching it from Hugging Face needs "
            "huggingface_hub. Run: pip install huggingface_hub"
        ) from error
    try:
        return Path(hf_hub_download(name, filename, revision=revision))
    except errors.LocalEntryNotFoundError as error:  # a kind of EntryNotFoundError, so it goes first
        if isinstance(error.__cause__, errors.HfHubHTTPError):  # it was reached, and said no
            raise _refusal(name, filename, error.__cause__) from error
        raise ConnectionError(
            f"from_pretrained: {filename} of {name!r} is not in the cache, and Hugging Face could not be "
            "reached. Check the network and HF_HUB_OFFLINE, or pass a folder that holds the model's files."
        ) from error
    except errors.GatedRepoError as error:  # a kind of RepositoryNotFoundError
        raise _refusal(name, filename, error) from error
    except errors.RepositoryNotFoundError as error:
        raise FileNotFoundError(
            f"from_pretrained: {name!r} is neither a folder nor a model that you can read on Hugging Face. "
            "Check the name; for a private or gated model, log in first."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise FileNotFoundError(f"from_pretrained: {name!r} has no revision {revision!r}.") from error
    except errors.EntryNotFoundError as error:
        raise FileNotFoundError(f"from_pretrained: {name!r} on Hugging Face has no {filename}.") from error
    except errors.HfHubHTTPError as error:
        raise _refusal(name, filename, error) from error


def _refusal(name: str, filename: str, error: Any) -> OSError:
    status = error.response.status_code
    start = f"from_pretrained: Hugging Face answered {status} for {filename} of {name!r}"
    if status in (401, 403):
        return PermissionError(
            f"{start}: access is denied. Log in with a token that may read it (HF_TOKEN), and accept the "
            "model's terms on its page if it is gated."
        )
    cause = "too many requests, so it limits the rate" if status == 429 else "the server failed"
    return ConnectionError(
        f"{start}: {cause}. Try again later, or pass a folder that holds the model's files."
    )


def weight_files(source: Source, revision: str | None) -> list[Path]:
    """model.safetensors, or the files that its index names."""
    try:
        return [pretrained_file(source, "model.safetensors", revision)]
    except (FileNotFoundError, ConnectionError) as error:  # without a network, the cache may have the index
        try:
            index = pretrained_file(source, "model.safetensors.index.json", revision)
        except (FileNotFoundError, ConnectionError):
            raise error from error.__cause__
    places = read_json(index).get("weight_map")
    names = sorted(set(map(str, places.values()))) if isinstance(places, dict) else []
    if not names or not all(re.fullmatch(r"\w[\w.-]*", name) for name in names):
        raise ValueError(f"from_pretrained: the weight_map of {index} must name files beside it.")
    return [pretrained_file(source, name, revision) for name in names]


def read_config(source: Source, revision: str | None = None) -> dict[str, Any]:
    return read_json(pretrained_file(source, "config.json", revision))


def read_json(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_CONFIG_BYTES:
        raise ValueError(f"from_pretrained: {path} is over the limit of {_MAX_CONFIG_BYTES:,} bytes.")
    try:
        config = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"from_pretrained: {path} is not JSON: {error}.") from None
    if not isinstance(config, dict):
        raise ValueError(f"from_pretrained: {path} must hold a JSON object, not a {type(config).__name__}.")
    return config


def require_sizes(model: str, source: Source, state: Mapping[str, Any], shapes: Mapping[str, Any]) -> None:
    """Checked before the model is built, so that a wrong size in config.json allocates nothing."""
    for key, shape in shapes.items():
        if (found := state[key].shape if key in state else "missing") != shape:
            raise ValueError(
                f"{model}.from_pretrained: the config.json of {str(source)!r} needs {key} of shape "
                f"{shape!r:.80}, but in its weights that is {found}."
            )


def unsupported(model: str, source: Source, config: dict[str, Any], supported: str) -> ValueError:
    found = config.get("model_type", config.get("architecture"))
    return ValueError(
        f"{model}.from_pretrained: the architecture of {str(source)!r} is {found!r}, which is not supported. "
        f"It loads {supported}. For another, write the model and use layers.load_torch_state."
    )
