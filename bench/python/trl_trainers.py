"""TRL's trainers with our mixin and without, on a pretrained chat model with LoRA.

    python3 bench/python/trl_trainers.py sft   # Packed rows against TRL's defaults, in real tokens a second.
    python3 bench/python/trl_trainers.py dpo   # A token budget against TRL's defaults, in pairs a second.

Each side trains one epoch on the same data. The clock covers `train`, with our planning and measuring. It
also covers the one check that packed examples stay apart, which dominates a run of only a few steps.
"""

import argparse
import contextlib
import io
import tempfile
import time
from typing import Any

import datasets
import numpy as np
import peft
import torch
import transformers
import trl

import snugbatch.hf

ROWS = 8  # TRL's default batch size.
WORDS = ("the", "a", "model", "reads", "every", "short", "answer", "and", "then", "writes", "one", "more")


def generated(task: str, count: int, median: int) -> datasets.Dataset:
    """Turns of random words, with log-normal lengths."""
    draw = np.random.default_rng(0)

    def turn(role: str, words: float) -> list[dict[str, str]]:
        length = int(np.clip(draw.lognormal(np.log(words), 0.8), 2, 6 * words))
        return [{"role": role, "content": " ".join(draw.choice(WORDS, length))}]

    def example() -> dict[str, Any]:
        prompt, answer = turn("user", median / 3), turn("assistant", median)
        if task == "sft":
            return {"messages": prompt + answer}
        return {"prompt": prompt, "chosen": answer, "rejected": turn("assistant", median)}

    return datasets.Dataset.from_list([example() for _ in range(count)])


def make_trainer(flags: argparse.Namespace, data: datasets.Dataset, folder: str, ours: bool) -> Any:  # noqa: ANN401
    kind, config = (trl.SFTTrainer, trl.SFTConfig) if flags.task == "sft" else (trl.DPOTrainer, trl.DPOConfig)
    settings: dict[str, Any] = {"bf16": torch.cuda.is_available()}
    named: dict[str, Any] = {}
    if flags.pad_to_multiple_of:
        settings["pad_to_multiple_of"] = flags.pad_to_multiple_of
    if ours:
        kind = type(kind.__name__, (snugbatch.hf.TrainerMixin, kind), {})
        if flags.task == "sft":
            rows = max(flags.max_tokens // flags.max_length, 1)
            settings |= {"packing": True, "per_device_train_batch_size": rows}
        else:
            named["loader_options"] = {"max_tokens": flags.max_tokens}
    args = config(
        folder,
        num_train_epochs=1,
        max_length=flags.max_length,
        save_strategy="no",
        disable_tqdm=True,
        **settings,
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(flags.model)
    lora = peft.LoraConfig(task_type="CAUSAL_LM")
    return kind(
        model=model, args=args, train_dataset=data, processing_class=tokenizer, peft_config=lora, **named
    )


def train(flags: argparse.Namespace, data: datasets.Dataset, ours: bool) -> tuple[float, int]:
    """The seconds, and the real tokens that were trained on."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        trainer = make_trainer(flags, data, folder, ours)
        start = time.perf_counter()
        trainer.train()  # It ends by reading the loss, which waits for the GPU.
        return time.perf_counter() - start, int(trainer.state.log_history[-1]["num_tokens"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["sft", "dpo"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", help="JSON Lines with messages, or with prompt, chosen and rejected")
    parser.add_argument("--examples", type=int, default=32 * ROWS)
    parser.add_argument("--median", type=int, default=100, help="words in an answer, without --data")
    parser.add_argument("--max-length", type=int, default=1024)
    parser.add_argument("--max-tokens", type=int, default=4096, help="cells in one of our batches")
    parser.add_argument("--pad-to-multiple-of", type=int, help="for both sides, instead of TRL's default")
    flags = parser.parse_args()

    datasets.disable_progress_bars()
    data = (
        datasets.Dataset.from_json(flags.data)
        if flags.data
        else generated(flags.task, flags.examples, flags.median)
    )
    data = data.select(range(min(flags.examples, len(data))))
    train(flags, data.select(range(1)), ours=False)  # Neither side pays for the first use of a kernel.
    (our_seconds, tokens), (trl_seconds, trl_tokens) = (train(flags, data, ours) for ours in (True, False))
    if tokens != trl_tokens:
        raise AssertionError(f"we trained on {tokens} tokens, but TRL on {trl_tokens}")
    work, unit = (tokens, "real tokens") if flags.task == "sft" else (len(data), "pairs")
    print(
        f"{work:,} {unit}: {work / our_seconds:,.2f} a second with snugbatch, {work / trl_seconds:,.2f} with "
        f"TRL's defaults, {trl_seconds / our_seconds:.2f} times as fast"
    )


if __name__ == "__main__":
    main()
