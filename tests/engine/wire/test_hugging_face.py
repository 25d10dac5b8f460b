import json
import pickle
import sys
from hashlib import sha256
from pathlib import Path

import pytest

import tally_engine as tally
from tally_engine import wire

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")

LETTERS = [*"abc \n\ufffd", "ab", "<unk>", "<s>"]
FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
BOS, SEQUENCE = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
TOKENIZER = {
    "version": "1.0",
    "truncation": {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": {"Fixed": 3},
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "a",
    },
    "added_tokens": [{"id": 8, "content": "<s>", **FLAGS}],
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [BOS, SEQUENCE],
        "pair": [BOS, SEQUENCE, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [8], "tokens": ["<s>"]}},
    },
    "decoder": {"type": "Fuse"},
    "model": {
        "type": "BPE",
        "unk_token": "<unk>",
        "vocab": {token: token_id for token_id, token in enumerate(LETTERS)},
        "merges": [["a", "b"]],
    },
}
HELLO = [{"role": "user", "content": "ab"}]


def model(files=None, **config):
    contents = {"tokenizer.json": json.dumps(TOKENIZER), "tokenizer_config.json": json.dumps(config)}
    return wire.hf_counter({name: text.encode() for name, text in (contents | (files or {})).items()})


def test_counts_are_neither_truncated_nor_padded_nor_framed():
    counter = model()
    assert [counter.count(text) for text in ["", "ab", "c" * 9]] == [0, 1, 9]
    assert counter.encode("<s>abc") == [8, 6, 2]
    assert counter.decode([8, 6, 2]) == b"<s>abc"
    assert counter.sha256 == sha256(json.dumps(TOKENIZER).encode()).hexdigest()
    assert pickle.loads(pickle.dumps(counter)) == counter
    with pytest.raises(tally.ConfigError, match="99"):
        counter.decode([99])


def test_invalid_utf8_counts_as_the_replacement_character():
    assert model().encode(b"a\xffc") == [0, 5, 2]


def test_tokens_that_only_the_config_adds_cost_one():
    counter = model(added_tokens_decoder={"9": {"content": "<tool>", **FLAGS}}, eos_token="</s>")
    assert counter.encode("<tool></s>") == [9, 10]


def test_a_template_renders_with_the_conventions_of_transformers():
    template = """{{ bos_token }}
{% for message in messages %}
    {% if message.role == 'system' %}{% continue %}{% endif %}
    {% generation %}{{ message | tojson }}{% endgeneration %}
{% endfor %}
{{ tools | tojson }} {{ add_generation_prompt }} {{ mood }} {{ strftime_now('%%') }}"""
    counter = model({"special_tokens_map.json": '{"bos_token": {"content": "<s>"}}'}, chat_template=template)
    messages = [{"role": "system"}, {"role": "assistant", "content": None, "reasoning": "<é>"}]
    assert counter.render_chat(messages, [{"b": 1, "a": 2}], mood="calm") == (
        '<s>\n{"thinking": "<é>", "role": "assistant", "reasoning": "<é>", "reasoning_content": "<é>"}'
        '[{"b": 1, "a": 2}] True calm %'
    )


def test_which_template_is_used():
    named = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]
    counter = model(chat_template=named)
    assert (counter.render_chat(HELLO), counter.render_chat(HELLO, tools=[])) == ("plain", "tools")
    assert model({"chat_template.jinja": "file"}, chat_template=named).render_chat(HELLO, tools=[]) == "file"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no default chat template"),
        ("\n{% if %}", "at its line 2"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages[0].content + 1 }}", "concatenate"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
    ],
)
def test_a_missing_or_failing_template_is_a_clear_error(template, message):
    counter = model(chat_template=template)
    assert counter.has_chat_template == (template is not None)
    with pytest.raises(wire.TemplateError, match=message):
        counter.render_chat(HELLO)


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer.json": "{}"},
        {"tokenizer.json": "<html>"},
        {"tokenizer_config.json": "[]"},
        {"tokenizer_config.json": '{"chat_template": [1]}'},
    ],
)
def test_a_damaged_file_is_named(files):
    with pytest.raises(tally.FormatError, match=next(iter(files))):
        model(files)


def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(tally.FormatError, match=r"no tokenizer\.json"):
        wire.hf_counter({})
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(tally.TallyError, match=r'tokenizers: pip install "\.\[hf\]"'):
        model()


def test_smollm2_fits_its_own_wire():
    hub = pytest.importorskip("huggingface_hub")
    cached = {name: hub.try_to_load_from_cache("HuggingFaceTB/SmolLM2-135M-Instruct", name) for name in wire.HF_FILES}
    files = {name: Path(path).read_bytes() for name, path in cached.items() if isinstance(path, str)}
    if not {"tokenizer.json", "tokenizer_config.json"} <= set(files):
        pytest.skip("SmolLM2's tokenizer files are not in the hub's cache")
    counter = wire.hf_counter(files)

    def render(plan):
        return counter.render_chat({"role": "user", "content": data.decode()} for data in plan.packed())

    segments = [tally.oldest("user", f"Question number {n}?") for n in range(20)]
    fitted = wire.fit_wire(tally.FitConfig(counter, 100), segments, render)
    assert fitted.rendered.endswith(b"19?<|im_end|>\n<|im_start|>assistant\n")
    assert fitted.parts < fitted.plan.used == counter.count(fitted.rendered) <= 100
    assert counter.decode(counter.encode(fitted.rendered)) == fitted.rendered
