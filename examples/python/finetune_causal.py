"""Fine-tunes a Hugging Face causal model on packed rows, in a plain loop.

    python finetune_causal.py distilbert/distilgpt2 wikitext2
    torchrun --nproc-per-node 2 finetune_causal.py distilbert/distilgpt2 wikitext2

A corpus is whatever snugbatch.load reads, with `input_ids` from the model's tokenizer. The model must keep
the examples of a row apart by their position_ids, as GPT-2 and Llama do. Any other is refused.
"""

import argparse
import contextlib
import os

import torch
import torch.distributed as dist
import transformers
from torch.nn.parallel import DistributedDataParallel

import snugbatch


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a model's name or folder")
    parser.add_argument("corpus", help="the examples to train on")
    parser.add_argument("--max-length", type=int, default=512, help="longer texts are split (%(default)s)")
    parser.add_argument("--batch-size", type=int, default=4, help="rows on each device (%(default)s)")
    parser.add_argument("--accumulation", type=int, default=2, help="batches in a step (%(default)s)")
    parser.add_argument("--epochs", type=int, default=1, help="passes over the corpus (%(default)s)")
    parser.add_argument("--max-steps", type=int, help="stop after this many steps")
    parser.add_argument("--learning-rate", type=float, default=5e-5, help="of AdamW (%(default)s)")
    parser.add_argument("--output", help="a folder for the model")
    return parser.parse_args()


def train(options: argparse.Namespace, device: torch.device, rank: int, world_size: int) -> None:
    loader = snugbatch.Loader(
        snugbatch.load(options.corpus).select(["input_ids"]).to(device),
        layout="packed",
        max_length=options.max_length,
        overlong="split",
        batch_size=options.batch_size,
        accumulation=options.accumulation,
        objective=snugbatch.CausalLM(),
    )
    snugbatch.check_ranks(loader)
    if rank == 0:
        print(loader.report())
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    model.to(device).train()
    parallel = DistributedDataParallel(model) if world_size > 1 else model
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.learning_rate)

    step, step_loss = 0, torch.zeros((), device=device)
    for number, batch in enumerate(batch for _ in range(options.epochs) for batch in loader):
        if number == 0:
            snugbatch.check_separation(model, batch)
        with contextlib.nullcontext() if batch.ends_step or world_size == 1 else parallel.no_sync():
            # The model's loss is a mean over this batch, and NaN if that has no label.
            loss = parallel(**batch).loss.nan_to_num() * batch.num_labels / max(batch.labels_in_step, 1)
            (loss * world_size).backward()  # DDP averages over ranks.
        step_loss += loss.detach()
        if batch.ends_step:
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            if world_size > 1:
                dist.all_reduce(step_loss)
            if rank == 0:
                print(f"step {step}: loss {step_loss.item():.4f}")
            step_loss.zero_()
            if step == options.max_steps:
                break
    if options.output and rank == 0:
        model.save_pretrained(options.output)


def main() -> None:
    options = parse_arguments()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if "RANK" not in os.environ:
        train(options, device, rank=0, world_size=1)
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(options, device, dist.get_rank(), dist.get_world_size())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
