import pytest
import transformers
from tiny_models import save_tokenizer

from rlzoo import UserError
from rlzoo.cli.train import Options
from rlzoo.runs.suite import load_suite
from rlzoo.tasks.chat import Chat
from rlzoo.tasks.problems import Problem

PROBLEM = Problem((("system", "Be brief."), ("user", "2+3?")), "5", instruction="")
TURNS = "{% for turn in messages %}BODY{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
TURN = "{{ turn.role }}:{{ turn.content }}<end>\n"


def chat_with(folder, body=TURN, after="", options=None):
    save_tokenizer(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<end>", "<user>", "<return>"], special_tokens=True)
    tokenizer.chat_template = TURNS.replace("BODY", body) + after
    tokenizer.save_pretrained(folder)
    return Chat(folder, options)


@pytest.mark.parametrize(
    ("body", "seen"),
    [
        (TURN, "system:Be brief.<end>\nuser:2+3?<end>\nassistant:"),
        (
            "{% if turn.role == 'system' %}{{ raise_exception('System role not supported') }}{% endif %}" + TURN,
            "user:Be brief.\n\n2+3?<end>\nassistant:",
        ),
        ("{% if turn.role != 'system' %}" + TURN + "{% endif %}", "user:Be brief.\n\n2+3?<end>\nassistant:"),
    ],
    ids=["taken", "refused", "dropped"],
)
def test_a_system_message_always_reaches_the_model(body, seen, tmp_path):
    chat = chat_with(tmp_path, body)
    assert chat.show(chat.encode(PROBLEM)) == seen
    assert bool(chat.notes) == (body != TURN)


def test_any_other_refusal_is_a_message(tmp_path):
    with pytest.raises(UserError, match=r"refuses the prompt .*2\+3.* Roles must alternate"):
        chat_with(tmp_path, "{{ raise_exception('Roles must alternate') }}").encode(PROBLEM)


def test_options_reach_the_template(tmp_path):
    switch = "{% if enable_thinking is defined and enable_thinking is false %}<think></think>{% endif %}"
    options = Options(data="gsm8k", template="enable_thinking=False").load_suite().task.template
    assert options == load_suite("pretrained", ["task.template.enable_thinking=false"]).task.template
    for given, ending in ((options, "assistant:<think></think>"), ({}, "assistant:")):
        chat = chat_with(tmp_path, after=switch, options=given)
        assert chat.show(chat.encode(PROBLEM)).endswith(ending)
    with pytest.raises(UserError, match=r"'thinking' would have no effect.* enable_thinking"):
        chat_with(tmp_path, after=switch, options={"thinking": False})


@pytest.mark.parametrize(
    ("body", "stops"),
    [
        (TURN, {"</s>", "<end>"}),
        ("{% if turn.role == 'user' %}<user>{% endif %}{{ turn.content }}", {"</s>", "<user>"}),
        ("{{ turn.content }}{{ '<return>' if loop.last else '<end>' }}", {"</s>", "<return>"}),
        ("{{ turn.role }}: {{ turn.content }}.\n", {"</s>"}),
    ],
    ids=["after each turn", "opens the next", "after the last", "plain text"],
)
def test_the_token_that_ends_a_reply_stops_generation(body, stops, tmp_path):
    chat = chat_with(tmp_path, body)
    assert {chat.show([stop]) for stop in chat.stop_ids} == stops
