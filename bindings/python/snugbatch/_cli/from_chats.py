"""`prepare` for chats: one pass checks their form, and a second renders and tokenizes them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np

from .._reading.common import Source, counted, refuse
from .chats import ChatError, chat_of
from .templates import ChatEncoder
from .writing import Cases, ColumnWriter, Tally, check_size, chunks, problem_of_text

MASK = "assistant_masks"


@contextmanager
def _located(source: Source, number: int) -> Iterator[None]:
    try:
        yield
    except ChatError as error:
        refuse(source.where(number), str(error))
    except RecursionError:
        refuse(source.where(number), "this chat is nested too deeply")


def _as_text(values: Sequence[Any]) -> str:
    return json.dumps(values, ensure_ascii=False, default=str)


def check(sources: Sequence[Source]) -> Tally:
    tally, has_answer = Tally(), False
    for source in sources:
        for number, values in tally.filled_rows(source):
            with _located(source, number):
                chat = chat_of(values, source.typed)
                text = _as_text([chat.messages, chat.tools, chat.variables])
                if problem := problem_of_text(text):
                    raise ChatError(f"this chat {problem}")
            check_size(len(text.encode()), source, number)
            has_answer |= bool(chat.learned)
            if not chat.messages:
                tally.empty_texts.add(source.where(number))
    tally.require_examples(sources)
    if not has_answer:
        refuse(sources[0].path, "no chat has a turn of the assistant, so there is nothing to learn")
    return tally


def tokenize(sources: Sequence[Source], encoder: ChatEncoder, examples: int, to: Path) -> list[str]:
    """Writes the columns into the folder `to`. Returns what to tell the user."""
    writer, unanswered = ColumnWriter(to), Cases()
    tokens, learned, stops = 0, 0, False
    for source, chunk in chunks(sources, lambda values: len(_as_text(values)), examples):
        rendered = []
        for number, values in chunk:
            with _located(source, number):
                chat = chat_of(values, source.typed)
                rendered.append(encoder.render(chat))
            if chat.messages and not chat.learned:
                unanswered.add(source.where(number))
        ids, masks = zip(*encoder.tokenize(rendered), strict=True)
        writer.append_rows("input_ids", ids, encoder.id_type)
        writer.append_rows(MASK, masks, np.uint8)
        tokens += sum(map(len, masks))
        learned += sum(map(sum, masks))
        stops = stops or not encoder.special_ids.isdisjoint(compress(chain(*ids), chain(*masks)))

    lines = [f"The assistant's turns are {counted(learned, 'token')} ({learned / max(tokens, 1):.1%})."]
    if unanswered.count:
        kept = counted(unanswered.count, "chat")
        lines.append(f"Warning: kept {kept} with no turn to learn; the first is at {unanswered.first}.")
    if not stops:
        lines.append(
            "Warning: the assistant's turns have no special token, so the model may not learn to stop. "
            "Give --chat-template a template that ends each turn with one."
        )
    return [*lines, "Load it with objective=snugbatch.CausalLM(), which gives only those turns labels."]
