"""Runs the manual's Python programs, and checks its links. tests/docs runs the C++ programs."""

import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import tiny_models
import tokenizers
import torch
import transformers
from torch._dynamo.testing import CompileCounter

import snugbatch
from snugbatch._cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TASKS = ROOT / "docs/tasks"
DECODER = "HuggingFaceTB/SmolLM2-135M"
CHAT_MODEL = f"{DECODER}-Instruct"
CHAT_TEMPLATE = (
    "{% for m in messages %}<s> {{ m.content }} </s> {% endfor %}{{ '<s> ' if add_generation_prompt }}"
)
MODELS = {
    "bert-base-uncased": ("bert", "MaskedLM"),
    "sentence-transformers/all-MiniLM-L6-v2": ("bert", "SequenceClassification"),
    DECODER: ("llama", "CausalLM"),
    CHAT_MODEL: ("llama", "CausalLM"),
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
        tokenizer.save_pretrained(folder / name)
        model = tiny_models.model(family, head, vocab_size=len(words), max_position_embeddings=128)
        model.save_pretrained(folder / name)
    return folder


@pytest.fixture
def run(hub, tmp_path, monkeypatch, capsys):
    """Runs a page's blocks one after another, checks what they print, and returns their variables."""
    monkeypatch.chdir(tmp_path)
    for folder in hub.iterdir():  # from_pretrained prefers a local folder to the hub.
        Path(folder.name).symlink_to(folder)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def run_page(page, **given):
        names = {}
        for number, (code, output) in enumerate(blocks(page)):
            # A block that starts with `import` is a whole program. Any other continues the block before it.
            Path(f"block_{number}.py").write_text(code, encoding="utf-8")
            capsys.readouterr()
            torch.manual_seed(0)
            names = runpy.run_path(f"block_{number}.py", {} if code.startswith("import") else names | given)
            assert output in (None, capsys.readouterr().out)
        return names

    return run_page


def test_every_page_with_python_has_a_test():
    """The snippets of trainers.md run with the trainers' tests."""
    tests = read(Path(__file__))
    assert [page.name for page in PAGES if blocks(page) and page.name not in tests] == []


@pytest.mark.parametrize(
    "name", ["tutorial.md", "tasks/corpus.md", "tasks/resume.md", "tasks/steps.md", "tasks/streaming.md"]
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
    for text, vector in zip(names["texts"], names["vectors"], strict=True):
        states = names["model"](**names["tokenizer"](text, return_tensors="pt")).last_hidden_state
        torch.testing.assert_close(vector, states[0].mean(0))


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
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    launch = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    environment = os.environ | launch | {"WORLD_SIZE": "2", "CUDA_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, "-c", code + check]
    ranks = [subprocess.Popen(command, env=environment | {"RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="Torch sees no GPU")
def test_cuda_graphs_see_every_token():
    ((code, _),) = blocks(TASKS / "cuda-graphs.md")
    names = {}
    exec(code, names)
    assert names["total"].item() == sum(map(sum, names["rows"]))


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
