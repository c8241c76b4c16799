import json

import pytest

from vbtensor.layers.models import ChatTemplate

MESSAGES = [{"role": "user", "content": "Is {{ 1 + 1 }} <two>?"}, {"role": "assistant", "content": "Sí"}]


def template(folder, text):
    config = {"chat_template": text, "eos_token": {"content": "</s>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return ChatTemplate(folder)


def test_what_users_write_stays_text(tmp_path):
    text = "{% for m in messages %}\n{{ m.content + eos_token }}{% endfor %}{{ '>' * add_generation_prompt }}"
    assert template(tmp_path, text).render(MESSAGES) == "Is {{ 1 + 1 }} <two>?</s>Sí</s>>"
    (tmp_path / "chat_template.jinja").write_text("{{ messages[1].content | tojson }}")
    assert ChatTemplate(tmp_path).render(MESSAGES) == '"Sí"'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% for %}", "cannot be read"),
    ],
)
def test_a_template_that_fails_or_leaves_its_sandbox_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        template(tmp_path, text).render(MESSAGES)


@pytest.mark.download
def test_it_gives_the_text_of_transformers():
    import transformers

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    expected = tokenizer.apply_chat_template(MESSAGES, tokenize=False, add_generation_prompt=True)
    assert ChatTemplate(name).render(MESSAGES) == expected
