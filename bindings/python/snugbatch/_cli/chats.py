"""Turns a chat in OpenAI's or ShareGPT's form into the form that transformers' templates take."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._reading.common import listed, quoted
from .writing import problem_of_text

Message = dict[str, Any]

OTHER_COLUMNS = ("system", "tools", "functions", "chat_template_kwargs")
"""Columns that belong to a chat, if the file has them."""

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "ipython"), "tool"),
}


class ChatError(Exception):
    """What is wrong with one chat. The caller knows where the chat is."""


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    learned: list[int]
    """The indices of the assistant's messages, but for those with a weight of 0."""
    tools: list[dict[str, Any]] | None
    variables: dict[str, Any]
    """For the template, such as `enable_thinking`."""

    @property
    def answers(self) -> list[int]:
        return [i for i, message in enumerate(self.messages) if message["role"] == "assistant"]


def _without_nulls(value: Any) -> Any:  # noqa: ANN401
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _parsed(value: object, kind: type | tuple[type, ...], what: str) -> Any:  # noqa: ANN401
    """The value, which may be given as JSON text."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise ChatError(f"{what} is the text {quoted(value)}, which is not JSON") from None
    if not isinstance(value, kind):
        raise ChatError(f"{what} is {quoted(value)}, but must be {'a list' if kind is list else 'an object'}")
    return value


def _function(value: object, what: str) -> dict[str, Any]:
    """A tool or a call of one, as {"type": "function", "function": {"name": ...}}."""
    outer = _parsed(value, dict, what)
    if "function" not in outer:
        inner = {key: item for key, item in outer.items() if key not in ("type", "id")}
        outer = {"type": "function", "function": inner} | ({"id": outer["id"]} if "id" in outer else {})
    function = _parsed(outer["function"], dict, what)
    if not isinstance(function.get("name"), str):
        raise ChatError(f"{what} is {quoted(value)}, which has no name")
    return {**outer, "function": function}


def _call(value: object) -> dict[str, Any]:
    """OpenAI writes the arguments as JSON text, which a template would put in quotes again."""
    call = _function(value, "a tool call")
    arguments = _parsed(call["function"].get("arguments") or {}, dict, "a tool call's 'arguments'")
    return call | {"function": call["function"] | {"arguments": arguments}}


def _text(content: object) -> str:
    if isinstance(content, list):
        parts = [_parsed(part, dict, "a part of its content") for part in content]
        for part in parts:
            if part.get("type") != "text":
                raise ChatError(
                    f"its content has a part of type {quoted(part.get('type'))}, which is not text"
                )
        return "".join(_text(part.get("text")) for part in parts)
    if problem := problem_of_text(content):
        raise ChatError(f"its content {problem}")
    return str(content)


def _message(value: object) -> Message:
    message = {key: item for key, item in _parsed(value, dict, "it").items() if item is not None}
    role_key, content_key = ("role", "content") if "role" in message else ("from", "value")
    if role_key not in message:
        raise ChatError(f"it needs 'role' and 'content', or 'from' and 'value', but has {listed([*message])}")
    role, content = str(message.pop(role_key)).strip().lower(), message.pop(content_key, None)
    if role not in _ROLES:
        raise ChatError(f"its role {quoted(role)} is none of {listed(list(_ROLES))}; rename it")
    if message.get("weight", 1) not in (0, 1):
        raise ChatError(f"its weight is {quoted(message['weight'])}, but must be 0 or 1")

    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if role == "function_call":
        calls, content = content, ""
    if calls:
        calls = _parsed(calls, (list, dict), "a tool call")
        message["tool_calls"] = list(map(_call, calls if isinstance(calls, list) else [calls]))
    if _ROLES[role] == "tool" and isinstance(content, dict):
        content = json.dumps(content, ensure_ascii=False)
    return {"role": _ROLES[role], "content": _text("" if content is None and calls else content)} | message


def _messages(value: object, system: object) -> list[Message]:
    messages = []
    for number, each in enumerate(_parsed(value, list, "the chat"), 1):
        try:
            messages.append(_message(each))
        except ChatError as error:
            raise ChatError(f"message {number}: {error}") from None
    if not system:
        return messages
    if problem := problem_of_text(system):
        raise ChatError(f"column 'system' {problem}")
    if not messages or messages[0]["role"] != "system":
        return [{"role": "system", "content": system}, *messages]
    if messages[0]["content"] != system:
        raise ChatError("column 'system' and the first message give different system prompts; delete one")
    return messages


def chat_of(values: Sequence[object], typed: bool) -> Chat:
    """`values` are the messages, and then OTHER_COLUMNS. A `typed` file fills absent keys with nulls."""
    value, system, tools, functions, variables = _without_nulls(list(values)) if typed else values
    messages = _messages(value, system)
    learned = [i for i, each in enumerate(messages) if each["role"] == "assistant" and each.get("weight", 1)]
    tools = [
        _function(tool, "a tool")
        for name, column in (("tools", tools), ("functions", functions))
        for tool in _parsed(column or [], list, f"column {name!r}")
    ]
    return Chat(messages, learned, tools or None, _parsed(variables or {}, dict, "'chat_template_kwargs'"))
