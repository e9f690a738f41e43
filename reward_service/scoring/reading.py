"""From prompts and completions on the wire to typed turns, without their reasoning."""

import json
from collections import Counter
from collections.abc import Sequence

from rcrl_client.schemas import Group, Message, Reasoning, TextOrChat, ToolCall, message_answer, without_reasoning
from rcrl_client.schemas.messages import RESULT_ROLES

from ..judge.rollout import Call, Rollout, Task, Turn


def read_group(group: Group, reasoning: Reasoning = "tagged") -> tuple[Task, list[Rollout]]:
    calls = _Calls()
    if isinstance(group.prompt, str):
        turns, continued = Task.plain(group.prompt.strip()).turns, group.prompt
    else:
        # The template opened none of the earlier turns, so only a whole block can be reasoning there.
        turns, continued = _turns(group.prompt, calls, "none" if reasoning == "none" else "tagged", ""), ""
    task = Task(turns, (group.reference or "").strip(), tuple(map(_json, group.tools or ())))
    return task, [_rollout(completion, calls, reasoning, continued) for completion in group.completions]


class _Calls:
    """Numbers the calls, and ties each result to one. Their ids are random, so they would tell equal rollouts apart."""

    def __init__(self, before: "_Calls | None" = None) -> None:
        self._count: int = before._count if before else 0
        self._by_id: dict[str, Call] = dict(before._by_id) if before else {}
        self._waiting: dict[int, Call] = dict(before._waiting) if before else {}  # of the assistant's last turn

    def make(self, sent: Sequence[ToolCall]) -> tuple[Call, ...]:
        self._waiting = {}
        for each in sent:
            self._count += 1
            given = each.function.arguments
            arguments = given if isinstance(given, str) else _json({} if given is None else given)
            self._waiting[self._count] = Call(self._count, each.function.name, arguments)
        ids = [each.id for each in sent]
        uses = Counter(ids)
        # Some parsers give every call one id, which then says nothing.
        self._by_id |= {id: call for id, call in zip(ids, self._waiting.values(), strict=True) if id and uses[id] == 1}
        return tuple(self._waiting.values())

    def answered_by(self, result: Message) -> Call | None:
        """The call with its id, or else the first still waiting that has its tool's name."""
        if result.tool_call_id and self._by_id:
            call = self._by_id.get(result.tool_call_id)
        else:
            call = next((call for call in self._waiting.values() if result.name in (None, "", call.tool)), None)
        if call:
            self._waiting.pop(call.number, None)
        return call


def _rollout(completion: TextOrChat, prompt_calls: _Calls, reasoning: Reasoning, continued: str) -> Rollout:
    if isinstance(completion, str):
        return Rollout.plain(without_reasoning(completion, reasoning, continued))
    return Rollout.of(_turns(completion, _Calls(prompt_calls), reasoning, continued))


def _turns(messages: Sequence[Message], calls: _Calls, reasoning: Reasoning, continued: str) -> tuple[Turn, ...]:
    """`continued` is the text that the first message goes on from, which may have opened its reasoning."""
    turns = []
    for message in messages:
        role = message.role.lower()
        if role == "assistant":
            turns.append(Turn(role, message_answer(message, reasoning, continued), calls.make(message.calls)))
        elif role in RESULT_ROLES:
            call = calls.answered_by(message)
            tool, number = (call.tool, call.number) if call else (message.name, None)
            turns.append(Turn("tool", message.text.strip(), tool=tool, answers=number))
        else:
            turns.append(Turn(role, message.text.strip(), calls.make(message.calls) if message.calls else ()))
        continued = ""
    return tuple(turns)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
