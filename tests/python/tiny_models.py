"""Tiny transformers models with random weights, and data for them. Nothing is downloaded."""

import random

import tokenizers
import torch
import transformers

VOCABULARY = 40
PAD, EOS, MASK = 1, 2, 3

# Large weights, so that a leak between examples or a wrong position shows.
_COMMON = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": 0, "eos_token_id": EOS}
_STACK = _COMMON | {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
}
_ENCODER = _STACK | {"intermediate_size": 16, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
_SPEECH = (
    _COMMON
    | {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    | {
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 2,
        "dropout": 0.0,
        "decoder_start_token_id": 0,
    }
)
_CONFIGS = {
    "bert": _ENCODER,
    "roberta": _ENCODER,
    "modernbert": _STACK | {"intermediate_size": 16, "cls_token_id": 0, "sep_token_id": EOS},
    "gpt2": _STACK | {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "llama": _STACK | {"intermediate_size": 16, "num_key_value_heads": 2, "classifier_dropout": 0.0},
    "mixtral": _STACK
    | {
        "intermediate_size": 16,
        "num_key_value_heads": 2,
        "num_local_experts": 4,
        "router_aux_loss_coef": 1.0,
    },
    "distilbert": _COMMON | {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 16},
    "wav2vec2": _COMMON
    | {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    | {"conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (8, 3), "feat_extract_norm": "layer"}
    | {
        "num_conv_pos_embeddings": 4,
        "num_conv_pos_embedding_groups": 2,
        "mask_time_prob": 0.0,
        "layerdrop": 0.0,
    }
    | dict.fromkeys(("hidden_dropout", "activation_dropout", "attention_dropout", "final_dropout"), 0.0),
    "speech_to_text": _SPEECH | {"input_feat_per_channel": 6, "conv_channels": 8, "max_target_positions": 8},
    "whisper": _SPEECH | {"num_mel_bins": 6, "max_source_positions": 5, "suppress_tokens": None},
    "bart": _COMMON
    | {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "max_position_embeddings": 64}
    | {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16},
    "t5": _COMMON
    | {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    | {"dropout_rate": 0.0, "decoder_start_token_id": PAD},
}


def model(family, head, **settings):
    """Such as `model("bert", "MaskedLM")`. The same weights each time, and no dropout."""
    config = transformers.AutoConfig.for_model(family, **_CONFIGS[family] | settings)
    torch.manual_seed(0)
    return getattr(transformers, f"AutoModelFor{head}").from_config(config)


def tokenizer(**settings):
    words = ["<s>", "<pad>", "</s>", "<mask>", "<unk>", *(f"w{i}" for i in range(5, VOCABULARY))]
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    names = dict(zip(("bos_token", "pad_token", "eos_token", "mask_token", "unk_token"), words, strict=False))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **names, **settings)


def rows(count, seed=0, longest=12):
    draw = random.Random(seed)
    return [[draw.randrange(5, VOCABULARY) for _ in range(draw.randint(2, longest))] for _ in range(count)]


def columns(head, count):
    """Examples for a head. `head` may also be "Regression"."""
    ids = rows(count)
    if head == "QuestionAnswering":  # Its softmax includes padding, so no row may have any.
        ids = [(row * 3)[:6] for row in ids]
    labels = {
        "CausalLM": {},
        "MaskedLM": {},
        "SequenceClassification": {"label": [row[0] % 2 for row in ids]},
        "Regression": {"label": [row[0] / VOCABULARY for row in ids]},
        "TokenClassification": {"labels": [[t % 2 if t % 5 else -100 for t in row[1:]] + [1] for row in ids]},
        "QuestionAnswering": {"start_positions": [0] * count, "end_positions": [r[0] % 6 for r in ids]},
        "Seq2SeqLM": {"labels": rows(count, seed=1, longest=7)},
    }
    return {"input_ids": ids} | labels[head]


def alone(data, number):
    """One example as a model's input, with no padding."""
    return {"labels" if name == "label" else name: torch.tensor([data[name][number]]) for name in data}


def mean_loss(network, data, numbers):
    """The oracle: each example is run alone, and every label weighs the same."""
    total, count = 0.0, 0
    for number in numbers:
        inputs = alone(data, number)
        if network.can_generate() and not network.config.is_encoder_decoder:
            terms = int((inputs.setdefault("labels", inputs["input_ids"])[:, 1:] != -100).sum())
        else:
            terms = int((inputs["labels"] != -100).sum()) if "labels" in inputs else 1
        total, count = total + network(**inputs).loss * terms, count + terms
    return total / count


def descend(network, data, steps, rate):
    """Plain SGD by the oracle, over lists of example numbers. Returns each step's loss."""
    optimizer = torch.optim.SGD(network.parameters(), lr=rate)
    losses = []
    for numbers in steps:
        loss = mean_loss(network, data, numbers)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def weights(network):
    """Every rank must ask for those of a sharded model."""
    whole = (each.full_tensor() if hasattr(each, "full_tensor") else each for each in network.parameters())
    return torch.cat([each.detach().cpu().flatten() for each in whole])
