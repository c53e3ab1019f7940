"""The small transformer that learning.py trains, for padded and flat batches."""

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

import snugbatch

WIDTH = 32
HEADS = 2
LAYERS = 2


def attend(projected: torch.Tensor, batch: snugbatch.Batch, causal: bool) -> torch.Tensor:
    """Takes queries, keys and values as [3, rows, heads, cells, head width]."""
    if "cu_seq_lens_q" in batch:
        # Torch has no varlen kernel for the CPU, and a mask would cost the square of the whole batch.
        examples = projected.split_with_sizes(batch.lengths.tolist(), dim=3)
        outputs = [scaled_dot_product_attention(q, k, v, is_causal=causal) for q, k, v in examples]
        return torch.cat(outputs, dim=2)
    queries, keys, values = projected
    # Causal attention never reaches padding on the right.
    mask = None if causal else batch["attention_mask"][:, None, None]
    return scaled_dot_product_attention(queries, keys, values, mask, is_causal=causal)


class Layer(nn.Module):
    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, states: torch.Tensor, batch: snugbatch.Batch) -> torch.Tensor:
        projected = self.project(states).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        states = states + self.merge(attend(projected, batch, self.causal).transpose(1, 2).flatten(2))
        return torch.add(states, self.feed_forward(states))


class Transformer(nn.Module):
    """Gives a row of logits for each cell if it is causal, and otherwise for each example's first token."""

    def __init__(self, vocabulary: int, longest: int, classes: int, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.tokens = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Embedding(longest, WIDTH)
        self.layers = nn.ModuleList(Layer(causal) for _ in range(LAYERS))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, classes))
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)

    def forward(self, batch: snugbatch.Batch) -> torch.Tensor:
        states = self.tokens(batch["input_ids"]) + self.positions(batch["position_ids"])
        for layer in self.layers:
            states = layer(states, batch)
        if self.causal:
            states = states.flatten(0, 1)
        elif "cu_seq_lens_q" in batch:
            states = states[0, batch["cu_seq_lens_q"][:-1]]
        else:
            states = states[:, 0]
        logits: torch.Tensor = self.head(states)
        return logits
