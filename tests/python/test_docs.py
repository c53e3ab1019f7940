"""Runs the manual's Python programs and two examples, and checks its links. tests/docs runs the C++."""

import itertools
import json
import os
import re
import runpy
import shlex
import socket
import string
import subprocess
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import recorded_graphs
import tiny_models
import tokenizers
import torch
import trainer_runs
import transformers
from test_trainer_parts import strided_loss
from torch._dynamo.testing import CompileCounter

import snugbatch
from snugbatch._cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
TASKS = ROOT / "docs/tasks"
DECODER = "HuggingFaceTB/SmolLM2-135M"
CHAT_MODEL = f"{DECODER}-Instruct"
READER = "distilbert/distilbert-base-cased-distilled-squad"
CHAT_TEMPLATE = (
    "{% for m in messages %}<s> {{ m.content }} </s> {% endfor %}{{ '<s> ' if add_generation_prompt }}"
)
MODELS = {
    "bert-base-uncased": ("bert", "MaskedLM"),
    "sentence-transformers/all-MiniLM-L6-v2": ("bert", "SequenceClassification"),
    DECODER: ("llama", "CausalLM"),
    CHAT_MODEL: ("llama", "CausalLM"),
    "openai-community/gpt2": ("gpt2", "CausalLM"),
    READER: ("distilbert", "QuestionAnswering"),
}


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    """Each Python block, with the text block that follows it in the same section, or None."""
    found = []
    for section in read(page).split("\n## "):
        for block in re.finditer(r"```python\n(.*?)```", section, re.S):
            output = re.search(r"```text\n(.*?)```", section[block.end() :], re.S)
            found.append((block[1], output and output[1]))
    return found


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Tiny random models in folders with the names that the manual downloads. Each word has its own id."""
    folder = tmp_path_factory.mktemp("hub")
    programs = " ".join(code for page in sorted(TASKS.glob("*.md")) for code, _ in blocks(page))
    words = ["<s>", "<pad>", "</s>", "<unk>", *sorted(set(re.findall(r"\w+", programs)))]
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    for name, (family, head) in MODELS.items():
        # Like the real one, the decoder's tokenizer has no pad token.
        special = {"eos_token": "</s>"} if name == DECODER else {"pad_token": "<pad>"}
        if name == CHAT_MODEL:
            special |= {"bos_token": "<s>", "eos_token": "</s>", "chat_template": CHAT_TEMPLATE}
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)
        if name == READER:
            tokenizer.backend_tokenizer.post_processor = tokenizers.processors.BertProcessing(
                ("</s>", 2), ("<s>", 0)
            )
        tokenizer.save_pretrained(folder / name)
        model = tiny_models.model(family, head, vocab_size=len(words), max_position_embeddings=128)
        model.save_pretrained(folder / name)
    save_wav2vec2(folder / "facebook/wav2vec2-base-960h")
    return folder


def save_wav2vec2(folder):
    tiny_models.model("wav2vec2", "CTC", conv_stride=(40, 8), feat_extract_norm="group").save_pretrained(
        folder
    )
    letters = ["<s>", "<pad>", "</s>", "<unk>", "|", *string.ascii_uppercase]
    (folder / "vocab.json").write_text(json.dumps({letter: i for i, letter in enumerate(letters)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)


@pytest.fixture
def run(hub, tmp_path, monkeypatch, capsys):
    """Runs a page's blocks one after another, checks what they print, and returns their variables."""
    monkeypatch.chdir(tmp_path)
    for folder in hub.iterdir():  # from_pretrained prefers a local folder to the hub.
        Path(folder.name).symlink_to(folder)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def run_page(page, count=None, **given):
        names = {}
        for number, (code, output) in enumerate(blocks(page)[:count]):
            # A block that starts with `import` is a whole program. Any other continues the block before it.
            Path(f"block_{number}.py").write_text(code, encoding="utf-8")
            capsys.readouterr()
            torch.manual_seed(0)
            names = runpy.run_path(f"block_{number}.py", {} if code.startswith("import") else names | given)
            assert output in (None, capsys.readouterr().out)
        return names

    return run_page


def on_two_ranks(*arguments, cwd=None):
    """Runs Python with these arguments in two processes, as torchrun would."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    launch = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    environment = os.environ | launch | {"WORLD_SIZE": "2", "CUDA_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, *arguments]
    ranks = [subprocess.Popen(command, env=environment | {"RANK": rank}, cwd=cwd) for rank in "01"]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def test_every_page_with_python_has_a_test():
    """The snippets of trainers.md run with the trainers' tests."""
    tests = read(Path(__file__))
    assert [page.name for page in PAGES if blocks(page) and page.name not in tests] == []


@pytest.mark.parametrize(
    "name",
    [
        "tutorial.md",
        "micro-batches.md",
        "mixing.md",
        "frames.md",
        "parts.md",
        "tasks/corpus.md",
        "tasks/masking.md",
        "tasks/pre-training.md",
        "tasks/resume.md",
        "tasks/steps.md",
        "tasks/streaming.md",
    ],
)
def test_programs_print_what_the_page_shows(run, name):
    assert all(output for _, output in blocks(ROOT / "docs" / name))
    run(ROOT / "docs" / name)


def test_roles(run):
    run(ROOT / "docs/roles.md")


def test_readme(run):
    snugbatch.save(snugbatch.Corpus(tiny_models.columns("SequenceClassification", 20)), "sst2_train")
    args = transformers.TrainingArguments("out", max_steps=2, report_to=[], use_cpu=True)
    names = run(ROOT / "README.md", model=tiny_models.model("bert", "SequenceClassification"), args=args)
    assert names["batch"].num_examples == 3


def test_formats(run):
    names = run(ROOT / "docs/formats.md")
    assert snugbatch.load("corpus").lengths().tolist() == [len(row) for row in names["rows"]]


def test_migrating(run):
    names = run(ROOT / "docs/migrating.md", snugbatch=snugbatch, corpus=snugbatch.Corpus([[5] * 130]))
    assert names["loader"].report().truncated_tokens == 2


def test_the_recipes_are_accepted():
    table = read(ROOT / "docs/options.md").split("## Recipes")[1].split("\n## ")[0]
    recipes = re.findall(r"\| `(.*)` \|", table)
    assert recipes
    for recipe in recipes:
        loader = snugbatch.Loader(snugbatch.Corpus(tiny_models.rows(50)), **eval(f"dict({recipe})"))
        assert sum(batch.num_examples for batch in loader) == 50


def test_fine_tuning_predicts_each_example(run):
    names = run(TASKS / "fine-tuning.md")
    assert names["trainer"].state.global_step == 2
    assert names["predictions"].shape == (len(names["texts"]),)


def test_lora_trains_the_adapter_on_the_answers(run):
    names = run(TASKS / "lora.md")
    (batch,) = names["trainer"].get_train_dataloader()
    answers = [token for each in names["examples"] for token in each["input_ids"][each["prompt_length"] :]]
    assert sorted(batch["labels"][batch["labels"] != -100].tolist()) == sorted(answers)
    trained = [weight for name, weight in names["model"].named_parameters() if "lora_B" in name]
    assert trained
    assert all(weight.any() for weight in trained)  # They start at zero.
    assert Path("adapter/adapter_config.json").exists()


def test_chats_train_the_adapter_on_the_assistants_turns(run):
    page = read(TASKS / "chats.md")
    Path("chats.jsonl").write_text(re.search(r"```json\n(.*?)```", page, re.S)[1])
    assert main(shlex.split(re.search(r"^\$ snugbatch (.*)", page, re.M)[1])) == 0
    names = run(TASKS / "chats.md")
    (batch,) = names["trainer"].get_train_dataloader()
    assert len(batch["labels"]) == 1  # Both chats share a row.
    answers = names["trainer"].processing_class("White. </s> Four. </s> Eight. </s>")["input_ids"]
    assert sorted(batch["labels"][batch["labels"] != -100].tolist()) == sorted(answers)
    assert any(weight.any() for name, weight in names["model"].named_parameters() if "lora_B" in name)
    assert Path("adapter/adapter_config.json").exists()


def test_preferences_train_the_adapter_on_every_pair(run):
    trainer = run(TASKS / "preferences.md")["trainer"]
    assert [batch.num_examples for batch in trainer.get_train_dataloader()] == [2]
    assert any(weight.any() for name, weight in trainer.model.named_parameters() if "lora_B" in name)


def test_packing_keeps_the_examples_apart(run):
    names = run(TASKS / "packing.md")
    model, data = names["model"], names["tokenizer"](names["texts"])
    (batch,) = names["loader"]
    expected = tiny_models.mean_loss(model, {"input_ids": data["input_ids"]}, range(len(names["texts"])))
    torch.testing.assert_close(model(**batch).loss, expected)
    assert names["tagger"].classifier.weight.grad.any()


def test_perplexity_is_that_of_a_plain_loop(run):
    names = run(TASKS / "perplexity.md")
    (ids,) = names["tokenizer"](names["texts"])["input_ids"]
    assert names["labels"] == len(ids) - 1 > 32
    assert names["total"] / names["labels"] == pytest.approx(
        strided_loss(names["model"], ids, 16, 8), rel=1e-5
    )


def test_question_answering_reads_the_best_span_of_the_tokenizers_windows(run):
    names = run(TASKS / "question-answering.md")
    tokenizer, model = names["tokenizer"], names["model"].eval()
    options = {"max_length": 32, "stride": 8, "truncation": "only_second", "return_overflowing_tokens": True}
    windows = tokenizer(names["question"], names["context"], **options)  # Of the last example.
    assert len(windows["input_ids"]) == list(names["output"].example_ids).count(1) > 1
    spans = []
    for number, ids in enumerate(windows["input_ids"]):
        output = model(torch.tensor([ids]))
        cells = [cell for cell, text in enumerate(windows.sequence_ids(number)) if text == 1]
        for first, last in itertools.combinations_with_replacement(cells, 2):
            score = output.start_logits[0, first] + output.end_logits[0, last]
            spans.append((score.item(), tokenizer.decode(ids[first : last + 1])))
    assert names["answers"][1] == max(spans)[1]


def test_speech_groups_recordings_within_its_budget(run):
    names = run(TASKS / "speech.md", count=1)
    batches = list(names["trainer"].get_train_dataloader())
    assert sorted(list(batch["input_values"].shape) for batch in batches) == [[2, 17_600], [2, 40_000]]
    assert names["trainer"].state.global_step == 4
    assert 0 < names["frames"] < len(names["logits"])  # The last recording is not the longest.
    assert tiny_models.weights(names["model"]).isfinite().all()
    assert run(TASKS / "speech.md")["loss"].isfinite()


def test_generation_answers_each_prompt_as_if_alone(run):
    names = run(TASKS / "generation.md")
    model, tokenizer = names["model"], names["tokenizer"]
    assert len(set(names["answers"])) == len(names["prompts"])  # Or a wrong order could pass.
    for prompt, answer in zip(names["prompts"], names["answers"], strict=True):
        ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
        output = model.generate(ids, max_new_tokens=8, do_sample=False)
        assert answer == tokenizer.decode(output[0, ids.size(1) :], skip_special_tokens=True)


def test_embeddings_are_those_of_each_text_alone(run):
    names = run(TASKS / "embeddings.md")
    for number, (text, vector) in enumerate(zip(names["texts"], names["vectors"], strict=True)):
        states = names["model"](**names["tokenizer"](text, return_tensors="pt")).last_hidden_state
        torch.testing.assert_close(vector, states[0].mean(0))
        torch.testing.assert_close(names["token_vectors"][number], states[0])
    torch.testing.assert_close(names["in_order"], names["vectors"])
    assert names["parts"].truncated_tokens == 2


@pytest.fixture
def embed_file(tmp_path, monkeypatch):
    """Runs the example on a file's bytes, with a tokenizer that puts <s> and </s> round each text."""
    monkeypatch.chdir(tmp_path)
    tokenizer = tiny_models.tokenizer()
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", tiny_models.EOS)]
    )
    tokenizer.save_pretrained("model")
    tiny_models.model("bert", "SequenceClassification").save_pretrained("model")

    def embed(content, *flags):
        Path("texts.txt").write_bytes(content)
        trainer_runs.example("embed_file.py", "model", "texts.txt", "vectors.npy", *flags)
        return torch.from_numpy(np.load("vectors.npy"))

    return embed


@pytest.mark.parametrize(("encoding", "newline", "end"), [("utf-8", "\n", "\n"), ("utf-8-sig", "\r\n", "")])
def test_embed_file_gives_each_line_its_row(embed_file, capsys, encoding, newline, end):
    lines = ["w5 w6", "", "w7 w8 w9 w10 w11 w12", "é w5", " ", "w6\rw7\u2028w8", "w9 w8 w7 w6 w5"]
    content = (newline.join(lines) + end).encode(encoding)
    vectors = embed_file(content, "--chunk", 3, "--max-length", 6, "--max-tokens", 8)
    assert "lines truncated to 6 tokens: 2; tokens lost: 3" in capsys.readouterr().out
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    model = transformers.AutoModel.from_pretrained("model")
    for line, vector in zip(lines, vectors, strict=True):
        states = model(**tokenizer(line, truncation=True, max_length=6, return_tensors="pt"))[0]
        torch.testing.assert_close(vector, torch.nn.functional.normalize(states.mean(1))[0])


def test_embed_file_takes_an_empty_file_and_names_a_bad_line(embed_file):
    with pytest.raises(SystemExit, match=r"line 2 of texts\.txt is not UTF-8"):
        embed_file(b"w5\n\xe9\n")
    assert not list(Path().glob("vectors*"))
    assert embed_file(b"").shape == (0, 16)


def padded_log_probs(model, rollouts):
    """The oracle: all rollouts as one padded batch. Cell t is for token t + 1."""
    ids, mask = rollouts["input_ids"], rollouts["attention_mask"]
    logits = model(ids, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits
    return logits[:, :-1].log_softmax(2).gather(2, ids[:, 1:, None]).squeeze(2)


def padded_loss(model, rollouts, old_log_probs):
    ratio = (padded_log_probs(model, rollouts) - old_log_probs).exp()
    advantages = rollouts["advantages"][:, 1:]
    gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
    return -gain[rollouts["completion_mask"][:, 1:].bool()].mean()


def test_rollouts_have_the_loss_and_gradients_of_the_padded_batch(run):
    names = run(TASKS / "rollouts.md", count=1)
    model, rollouts = names["model"], names["rollouts"]
    scored = rollouts["completion_mask"][:, 1:].bool()
    before = padded_log_probs(transformers.AutoModelForCausalLM.from_pretrained(DECODER), rollouts)
    torch.testing.assert_close(rollouts["old_log_probs"][:, :-1], before.where(scored, 0))

    # Advantages that differ by token show a wrong shift, and the noise takes ratios beyond the clip.
    rollouts["advantages"] = torch.randn(rollouts["input_ids"].shape)
    rollouts["old_log_probs"] += 0.3 * torch.randn(rollouts["input_ids"].shape)
    parts = names["cut"](rollouts)
    assert 1 < len(parts) < len(scored)
    loss = sum(names["clipped_loss"](model, batch) for batch in parts)
    expected = padded_loss(model, rollouts, rollouts["old_log_probs"][:, :-1])
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, model.parameters()) for each in (loss, expected)))


def test_rollouts_on_two_ranks_give_the_gradients_of_one(hub):
    (program, _), (update, _) = blocks(TASKS / "rollouts.md")
    share = """
import os
from unittest import mock
for batch in parts:
    clipped_loss(model, batch).backward()
expected = [weight.grad for weight in model.parameters()]
model.zero_grad()
optimizer = mock.Mock()
if os.environ["RANK"] == "1":
    rollouts = {name: column[:0] for name, column in rollouts.items()}
"""
    check = """
torch.testing.assert_close([weight.grad for weight in model.parameters()], expected)
assert len(parts) > 1 and parts.examples_in_step == 4
dist.destroy_process_group()
"""
    on_two_ranks("-c", program + share + update + check, cwd=hub)


def test_grpo_update_steps_as_on_the_padded_batch():
    example = runpy.run_path(str(ROOT / "examples/python/grpo_update.py"))
    model, oracle = (tiny_models.model("llama", "CausalLM").eval() for _ in range(2))
    options = Namespace(group_size=4, max_new_tokens=20, max_tokens=48, updates=3, clip=0.2)
    rollouts, _ = example["roll_out"](model, tiny_models.tokenizer(), ["w5", "w6 w7 w8"], options)
    assert not rollouts["attention_mask"][:, -1].all()  # Some completions have ended early.
    rollouts["advantages"] = torch.randn(rollouts["input_ids"].shape)
    example["update"](model, torch.optim.SGD(model.parameters(), lr=0.5), rollouts, options, check=True)

    optimizer = torch.optim.SGD(oracle.parameters(), lr=0.5)
    old_log_probs = padded_log_probs(oracle, rollouts).detach()
    for _ in range(options.updates):
        padded_loss(oracle, rollouts, old_log_probs).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(tiny_models.weights(model), tiny_models.weights(oracle))


def test_grpo_update_runs_with_a_rank_that_has_no_prompt(tmp_path):
    model = tiny_models.model("llama", "CausalLM")
    model.save_pretrained(tmp_path / "model")
    tiny_models.tokenizer().save_pretrained(tmp_path / "model")
    (tmp_path / "prompts.txt").write_text("w5 w6\nw7\n\nw8 w9 w10\nw11\n")  # Steps of 3 prompts and of 1.
    flags = ["--prompts-per-step", "3", "--max-tokens", "64", "--learning-rate", "0.01", "--output", "out"]
    on_two_ranks(ROOT / "examples/python/grpo_update.py", "model", "prompts.txt", *flags, cwd=tmp_path)
    change = tiny_models.weights(type(model).from_pretrained(tmp_path / "out")) - tiny_models.weights(model)
    assert 0.01 < change.abs().max() < 1


def test_compile_happens_once_for_each_bucket(run, monkeypatch):
    counter = CompileCounter()  # It runs the traced graph as it is, so no C++ compiler is needed.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter))
    names = run(TASKS / "compile.md")
    assert counter.frame_count == 3 + 1  # The buckets, and the one shape of packed rows.
    assert tiny_models.weights(names["embedding"]).isfinite().all()
    assert tiny_models.weights(names["model"]).isfinite().all()


def test_two_ranks_learn_the_task():
    ((code, _),) = blocks(TASKS / "multi-gpu.md")
    check = "assert model.module.weight[1:].argmax(1).tolist() == [1, 0] * 5\n"
    check += "assert 2 * len(loader) == loader.report().batches\n"
    on_two_ranks("-c", code + check)


def test_a_replayed_step_trains_like_a_plain_one(monkeypatch):
    ((code, _),) = blocks(TASKS / "cuda-graphs.md")
    if not torch.cuda.is_available():
        recorded_graphs.install(monkeypatch)
        code = code.replace('"cuda"', '"cpu"')
    trained = []
    for program in (code, code.replace("graphs[index].replay()", "add_gradients(buffers[index])")):
        torch.manual_seed(0)
        exec(program, names := {})
        trained.append(names["model"].weight)
    torch.testing.assert_close(*trained)
    assert not trained[0].cpu().allclose(torch.randn(11, 11, generator=torch.manual_seed(0)))


def test_long_context(run, monkeypatch):
    counter = CompileCounter()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter))
    run(TASKS / "long-context.md")
    counter.clear()
    torch.compiler.reset()
    names = run(TASKS / "long-context.md", count=3)
    assert counter.frame_count == 1
    batch, cells = names["batch"], names["states"].flatten(0, 1)
    assert [len(each) for each in names["jagged"].unbind()] == batch["cu_seq_lens_q"].diff().tolist()
    shapes = cells.to("meta", torch.bfloat16)  # The kernel needs a GPU, so only the call is checked.
    assert names["attend_varlen"](shapes, shapes, shapes, batch.to("meta")).shape == cells.shape


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "bench/README.md"], ids=lambda p: str(p.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = read(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in readme] == []
