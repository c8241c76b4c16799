"""Turning a conversation into the text that a model was tuned on."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from .pretrained import Source, pretrained_file, read_json


def _refuse(message: str) -> NoReturn:
    raise ValueError(f"ChatTemplate: the model's template refuses these messages: {message}")


class ChatTemplate:
    """A model's own template, from a Hugging Face name or a folder. It runs in Jinja's sandbox.

    It needs the `hub` extra. The text has its special tokens, so tokenize it without adding any.
    """

    def __init__(self, source: Source, revision: str | None = None) -> None:
        from jinja2 import TemplateError, sandbox

        config = read_json(pretrained_file(source, "tokenizer_config.json", revision))
        text = config.get("chat_template")
        if isinstance(text, list):
            text = {each.get("name"): each.get("template") for each in text}.get("default")
        try:
            text = pretrained_file(source, "chat_template.jinja", revision).read_text(encoding="utf-8")
        except OSError:  # older models have it in the other file
            if not isinstance(text, str):
                raise
        tokens = {key: value for key, value in config.items() if key.endswith("_token") and value}
        self._tokens = {key: x["content"] if isinstance(x, dict) else x for key, x in tokens.items()}
        environment = sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda x, **options: json.dumps(
            x, **{"ensure_ascii": False, **options}
        )
        environment.globals |= {
            "raise_exception": _refuse,
            "strftime_now": lambda form: f"{datetime.datetime.now():{form}}",
        }
        try:
            self._template = environment.from_string(text)
        except TemplateError as error:
            raise ValueError(
                f"ChatTemplate: the template of {str(source)!r} cannot be read: {error}"
            ) from None

    def render(
        self, messages: Sequence[Mapping[str, Any]], add_generation_prompt: bool = True, **variables: Any
    ) -> str:
        """Each message has a "role" and a "content". By default the text ends where an answer begins."""
        from jinja2 import TemplateError

        if not all(isinstance(each, Mapping) and "role" in each and "content" in each for each in messages):
            raise ValueError('ChatTemplate: each message must be a dict with a "role" and a "content".')
        given = {"tools": None, "documents": None, **self._tokens, **variables}
        try:
            return self._template.render(
                given, messages=messages, add_generation_prompt=add_generation_prompt
            )
        except TemplateError as error:
            _refuse(str(error))
