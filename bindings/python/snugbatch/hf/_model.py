"""What a transformers model needs of its batches. Any other module gets the defaults."""

import inspect
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

_TOKEN_TABLES = ("word_embeddings", "wte", "embed_tokens", "tokens_embed", "embeddings")
_POSITION_TABLES = ("position_embeddings", "wpe", "embed_positions", "positions_embed")


def unwrapped(model: transformers.PreTrainedModel) -> transformers.PreTrainedModel:
    """The model without the wrappers of torch.compile, FSDP and PEFT."""
    model = getattr(model, "_orig_mod", model)
    model = getattr(model, "_fsdp_wrapped_module", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def class_name(model: object) -> str:
    return type(unwrapped(model)).__name__


def setting(model: object, name: str) -> Any:  # noqa: ANN401
    """An entry of the configuration, or None."""
    config: Any = getattr(unwrapped(model), "config", None)
    text_config = config.get_text_config() if hasattr(config, "get_text_config") else config
    return getattr(config, name, getattr(text_config, name, None))


def takes(model: object, argument: str) -> bool:
    return argument in inspect.signature(unwrapped(model).forward).parameters


def _has_head(model: object, *heads: str) -> bool:
    return any(kind.__name__.endswith(heads) for kind in type(unwrapped(model)).__mro__)


def is_causal_lm(model: object) -> bool:
    listed = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
    return _has_head(model, "ForCausalLM") or any(
        kind.__name__ in listed for kind in type(unwrapped(model)).__mro__
    )


def is_ctc(model: object) -> bool:
    return _has_head(model, "ForCTC")


def is_transducer(model: object) -> bool:
    return _has_head(model, "ForRNNT", "ForTDT")


def is_seq2seq_lm(model: object) -> bool:
    return bool(setting(model, "is_encoder_decoder") and unwrapped(model).can_generate())


def predicts_next_token(model: object) -> bool:
    """Also true of a decoder that reads images, whose class has another name."""
    has_other_loss = setting(model, "is_encoder_decoder") or is_ctc(model)
    generates = getattr(unwrapped(model), "can_generate", lambda: False)()
    return is_causal_lm(model) or (generates and not has_other_loss)


def peft_setting(model: object, name: str) -> Any:  # noqa: ANN401
    """An entry of the active adapter's configuration, or None."""
    config = getattr(getattr(model, "_orig_mod", model), "active_peft_config", None)
    return getattr(config, name, None)


def has_virtual_tokens(model: object) -> bool:
    """Whether PEFT puts learned tokens before each row. The last of them predicts the first real token."""
    is_cached = peft_setting(model, "peft_type") in ("PREFIX_TUNING", "CARTRIDGE")
    return bool(peft_setting(model, "is_prompt_learning")) and not is_cached


def attends_causally(model: object) -> bool:
    return is_causal_lm(model) or any(
        getattr(part, "is_causal", False) for part in unwrapped(model).modules()
    )


def takes_one_block_mask(model: object) -> bool:
    """Whether every layer is FlexAttention over whole examples. Other layers need masks of their own."""
    is_local = any(
        setting(model, name) for name in ("sliding_window", "local_attention", "attention_chunk_size")
    )
    kinds = set(setting(model, "layer_types") or ["local" if is_local else "full_attention"])
    return setting(model, "_attn_implementation") == "flex_attention" and kinds == {"full_attention"}


def first_position(model: object) -> int:
    """Models like RoBERTa reserve a row of the position table for padding, and start at the next row."""
    embeddings = getattr(getattr(unwrapped(model), "base_model", None), "embeddings", None)
    padding_row = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    return 0 if padding_row is None else int(padding_row) + 1


def position_limits(model: object) -> dict[str, int]:
    """The most tokens in `input_ids` and in a decoder's `labels`, if positions are rows of a table."""
    limits: dict[str, int] = {}
    has_decoder = setting(model, "is_encoder_decoder")
    for path, part in unwrapped(model).named_modules():
        children = dict(part.named_children())
        if not any(hasattr(children.get(name), "weight") for name in _TOKEN_TABLES):
            continue  # A position table with no token table beside it is for images or sound.
        for table in map(children.get, _POSITION_TABLES):
            if isinstance(table, torch.nn.Embedding) and not hasattr(table, "make_weight"):  # FSMT's grows.
                # BART and OPT skip `offset` rows, and RoBERTa skips the rows up to its padding row.
                skipped = getattr(table, "offset", 0 if table.padding_idx is None else table.padding_idx + 1)
                sequence = "labels" if has_decoder and "decoder" in path.split(".") else "input_ids"
                limits.setdefault(sequence, table.num_embeddings - skipped)
    return limits
