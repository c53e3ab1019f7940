"""`snugbatch prepare --messages`. Expected chats are written out, with the tokens to learn in parentheses."""

import csv
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from commands import fail, folder_with_tokenizers, stored, succeed
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import snugbatch
from snugbatch._cli import templates

folder = pytest.fixture(folder_with_tokenizers, autouse=True)

CUE = "{% if add_generation_prompt %}assistant:{% endif %}"
PLAIN = "{% for m in messages %}{{ m.role }}:{{ m.content }}<end>{% endfor %}" + CUE
MARKED = (
    "{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}<end>{% endfor %}"
) + CUE
WITH_TOOLS = (
    "{% for t in tools or [] %}{{ t.function | tojson }}{% endfor %}"
    "{% for m in messages %}{{ m.role }}:{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}"
    "<end>{% endfor %}"
) + CUE
FORGETFUL = PLAIN.replace("m.content", "m.content if loop.last else m.content.split('|')[-1]")


def turns(*pairs):
    return [dict(zip(("role", "content"), pair.split(":"), strict=True)) for pair in pairs]


TALK = turns("user:a", "assistant:b é", "user:b é", "assistant:c")
LEARNED = "user:a<end>assistant:(b é<end>)user:b é<end>assistant:(c<end>)"


def save_tokenizer(template):
    """A token for each byte. It would add <s>, but a chat has only what its template writes."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({each: i for i, each in enumerate(["<s>", "<end>", *alphabet])}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="<end>"
    )
    tokenizer.chat_template = template
    tokenizer.save_pretrained("model")


def shown():
    core = Tokenizer.from_file("model/tokenizer.json")
    chats = []
    for ids, mask in zip(stored("out"), stored("out", "assistant_masks"), strict=True):
        marked, before = [], 0
        for token, learned in [*zip(ids, mask, strict=True), (None, 0)]:
            marked += [core.token_to_id("(" if learned else ")")] * (learned != before) + [token]
            before = learned
        chats.append(core.decode(marked[:-1], skip_special_tokens=False))
    return chats


@pytest.fixture
def prepare(capsys):
    """Takes records, or lists of messages, or the name of a file."""

    def run(template, chats, *flags, expect=succeed):
        save_tokenizer(template)
        if not isinstance(chats, str):
            records = (each if isinstance(each, dict) else {"messages": each} for each in chats)
            Path("x.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        name = chats if isinstance(chats, str) else "x.jsonl"
        return expect(
            capsys, "prepare", name, "--messages", "messages", "--tokenizer", "model", "-o", "out", *flags
        )

    return run


def test_only_the_assistants_turns_have_labels(prepare):
    assert "turns are 7 tokens" in prepare(PLAIN, [TALK])
    assert shown() == [LEARNED]
    corpus = snugbatch.load("out")
    (batch,) = snugbatch.Loader(corpus, batch_size=1, objective=snugbatch.CausalLM())
    labels = batch["labels"][batch["labels"] != -100].tolist()
    assert Tokenizer.from_file("model/tokenizer.json").decode(labels, False) == "b é<end>c<end>"


def test_a_templates_own_marks_decide(prepare):
    prepare(MARKED, [TALK])
    assert shown() == ["user:a<end>assistant:(b é)<end>user:b é<end>assistant:(c)<end>"]
    prepare("{# Has no {% generation %} marks. #}" + PLAIN, [TALK])
    assert shown() == [LEARNED]


def test_turns_may_come_in_any_order(prepare):
    chats = [turns("assistant:a", "assistant:", "user:assistant"), turns("system:a", "user:b"), []]
    said = prepare("{{ bos_token }}" + PLAIN, chats)
    assert shown() == [
        "<s>assistant:(a<end>)assistant:(<end>)user:assistant<end>",
        "<s>system:a<end>user:b<end>",
        "",
    ]
    assert "kept 1 chat with no turn to learn; the first is at x.jsonl, line 2" in said
    assert "empty text; the first is at x.jsonl, line 3" in said
    assert "nothing to learn" in prepare(PLAIN, chats[1:], expect=fail)


def test_a_template_may_close_the_whole_chat(prepare):
    prepare(PLAIN.replace("{% endif %}", "{% else %}{{ eos_token }}{% endif %}"), [TALK])
    assert shown() == [LEARNED[:-1] + "<end>)"]


def test_a_turn_that_no_special_token_ends_gets_a_warning(prepare):
    assert "Warning" not in prepare(PLAIN, [TALK])
    assert "may not learn to stop" in prepare(MARKED, [TALK])


@pytest.mark.parametrize(("template", "last"), [(PLAIN, "(c<end>)"), (MARKED, "(c)<end>")])
def test_a_turn_of_weight_0_is_not_learned(prepare, template, last):
    prepare(template, [[TALK[0], TALK[1] | {"weight": 0}, TALK[2], TALK[3] | {"weight": 1}]])
    assert shown() == ["user:a<end>assistant:b é<end>user:b é<end>assistant:" + last]


def test_other_spellings_give_the_same_chat(prepare):
    speakers = {"user": "human", "assistant": "GPT"}
    shared = [{"from": speakers[each["role"]], "value": each["content"]} for each in TALK]
    parts = [each | {"content": [{"type": "text", "text": c} for c in each["content"]]} for each in TALK]
    nulls = [each | {"tool_calls": None, "weight": None} for each in TALK]
    prepare(PLAIN, [shared, parts, nulls, json.dumps(TALK), list(map(json.dumps, TALK))])
    assert shown() == [LEARNED] * 5


def test_a_chat_brings_its_system_prompt_and_variables(prepare):
    chat = {"messages": TALK, "System": "s", "chat_template_kwargs": {"mood": "!"}}
    prepare("{{ mood }}" + PLAIN, [chat, {"messages": [*turns("system:s"), *TALK], "system": "s"}, TALK])
    assert shown() == ["!system:s<end>" + LEARNED, "system:s<end>" + LEARNED, LEARNED]


def asking(name, key):
    """A chat with a tool, in OpenAI's form, and how it should come out."""
    tool = {"name": name, "parameters": {key: "int"}}
    call = {"id": "7", "type": "function", "function": {"name": name, "arguments": json.dumps({key: 1})}}
    messages = [
        TALK[0],
        {"role": "assistant", "content": None, "tool_calls": [call]},
        *turns("tool:2"),
        TALK[3],
    ]
    text = f'{json.dumps(tool)}user:a<end>assistant:({name}{{"{key}": 1}}<end>)tool:2<end>assistant:(c<end>)'
    return {"messages": messages, "tools": [{"type": "function", "function": tool}]}, text


def test_tools_in_each_form(prepare):
    chat, expected = asking("f", "x")
    tool, call = chat["tools"][0]["function"], {"name": "f", "arguments": {"x": 1}}
    older = [TALK[0], {"role": "assistant", "function_call": call}, *turns("function:2"), TALK[3]]
    said = {"human": "a", "function_call": json.dumps(call), "observation": "2", "gpt": "c"}
    shared = [{"from": speaker, "value": value} for speaker, value in said.items()]
    others = [{"messages": older, "functions": [tool]}, {"messages": shared, "tools": json.dumps([tool])}]
    prepare(WITH_TOOLS, [chat, *others, {"messages": TALK, "tools": "[]"}])
    assert shown() == [expected] * 3 + [LEARNED]


@pytest.mark.parametrize("name", ["x.json", "x.parquet", "x.csv"])
def test_chats_in_other_formats(prepare, name):
    chats, expected = zip(asking("f", "x"), asking("g", "y"), strict=True)
    Path("x.json").write_text(json.dumps(chats, indent=1))
    pq.write_table(pa.Table.from_pylist(list(chats)), "x.parquet")  # Each tool gets the other's key, as null.
    with Path("x.csv").open("w") as file:
        csv.writer(file).writerows([chats[0], *(map(json.dumps, chat.values()) for chat in chats)])
    prepare(WITH_TOOLS, name)
    assert shown() == list(expected)


def test_the_manuals_template_for_a_base_model_learns_the_answers(prepare):
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text(encoding="utf-8")
    prepare(page.split("```jinja\n")[2].split("```")[0], [TALK])
    assert re.findall(r"assistant: \((b é|c)", shown()[0]) == ["b é", "c"]


def test_the_manuals_template_for_tools_learns_calls_but_not_results(prepare):
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text(encoding="utf-8")
    prepare(page.split("```jinja\n")[1].split("```")[0], [asking("f", "x")[0]])
    (chat,) = shown()
    assert 'assistant\n(<call>{"name": "f"' in chat
    assert ")<|im_start|>tool\n2<|im_end|>\n<|im_start|>assistant\n(" in chat


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning"])
def test_reasoning_that_is_given_under_two_names_is_written_once(prepare, key):
    template = PLAIN.replace("{{ m.content }}", "{{ m." + key + " }}{{ m.content }}")
    prepare(template, [[TALK[0], TALK[1] | {"reasoning_content": "hm", "reasoning": "hm"}]])
    assert shown() == ["user:a<end>assistant:(hmb é<end>)"]


def test_a_template_that_rewrites_turns_is_refused_and_marks_mend_it(prepare):
    chats = [TALK, turns("user:a", "assistant:why|b", "user:c", "assistant:d")]
    complaint = prepare(FORGETFUL, chats, expect=fail)
    assert "x.jsonl, line 2: it is unclear which tokens are message 2" in complaint
    assert "--chat-template" in complaint
    assert not Path("out").exists()
    Path("marked.jinja").write_text(MARKED)
    prepare(FORGETFUL, chats, "--chat-template", "marked.jinja")
    assert shown()[1] == "user:a<end>assistant:(why|b)<end>user:c<end>assistant:(d)<end>"


@pytest.mark.parametrize(
    ("template", "chat", "message"),
    [
        (PLAIN, asking("f", "x")[0], "leaves out the tools"),
        (PLAIN, asking("f", "x")[0]["messages"], "leaves out tool call 1 of message 2"),
        (PLAIN, [TALK[0], TALK[1] | {"reasoning_content": "hm"}], "leaves out the reasoning_content"),
        (PLAIN, [TALK[0], TALK[1] | {"reasoning_content": "b"}], "leaves out the reasoning_content"),
        (
            PLAIN.replace("in messages", "in messages if m.role != 'tool'"),
            turns("user:a", "tool:22", "assistant:it is 22"),
            "2 (tool)",
        ),
        (
            PLAIN.replace("%}assistant:", "%}assistant:{{ 'hm' * (messages | length > 3) }}"),
            TALK * 2,
            "prompt",
        ),
        ("{{ raise_exception('No!') if messages[0].role == 'system' }}" + PLAIN, turns("system:a"), "No!"),
        (PLAIN, [TALK[0], {"from": "critic", "value": "a"}], "message 2: its role 'critic' is none of"),
        (PLAIN, [{"speaker": "user"}], "needs 'role' and 'content'"),
        (PLAIN, [{"role": "user"}], "its content has a null"),
        (PLAIN, [{"role": "user", "content": [{"type": "image_url"}]}], "type 'image_url'"),
        (PLAIN, [{"role": "user", "content": "\ud83d"}], "half of a character"),
        (PLAIN, [TALK[1] | {"weight": 0.5}], "weight is 0.5"),
        (PLAIN, [TALK[1] | {"tool_calls": [{"name": "f", "arguments": "{"}]}], "'{', which is not JSON"),
        (PLAIN, {"messages": "hello"}, "'hello', which is not JSON"),
        (PLAIN, {"messages": None}, "must be a list"),
        (PLAIN, {"messages": turns("system:a"), "system": "b"}, "different system prompts"),
        (PLAIN, {"messages": TALK, "chat_template_kwargs": {"max_length": 1}}, "'max_length'"),
        (PLAIN, TALK * 257, "the limit is 1,024"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_doubtful_chat_is_named_with_its_line(prepare, template, chat, message):
    complaint = prepare(template, [TALK, chat], expect=fail)
    assert "x.jsonl, line 2: " in complaint
    assert message in complaint


def test_the_way_to_a_template_is_named(prepare, capsys, monkeypatch):
    assert "has no chat template; use the model's instruct version" in prepare(None, [TALK], expect=fail)
    Path("plain.jinja").write_text(PLAIN)
    prepare(None, [TALK], "--chat-template", "plain.jinja")
    assert shown() == [LEARNED]
    start = ("prepare", "x.jsonl", "-o", "out", "--tokenizer", "gpt.json")
    assert "a folder from save_pretrained" in fail(capsys, *start, "--messages", "messages")
    assert "--messages takes chats" in fail(capsys, *start, "--text", "messages")
    assert "cannot go with --text" in fail(capsys, *start, "--messages", "a", "--text", "b", status=2)
    monkeypatch.setattr(templates, "find_spec", lambda _: None)
    assert "snugbatch[hf]" in prepare(PLAIN, [TALK], expect=fail)
