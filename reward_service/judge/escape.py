"""Keep untrusted text from closing one of our tags or speaking a tokenizer's control tokens."""

import re
from collections import defaultdict
from collections.abc import Iterable

_OPENERS = "<\uff1c\ufe64\u2039\u2329\u3008\u27e8"  # `<` and its look-alikes
_GAP = rf"(?:[^\w{_OPENERS}]|_)*+"
_TAGS = "|".join(_GAP.join(tag) for tag in ("task", "response"))
# The common families, for a chat server, whose tokenizer we cannot see.
_CONTROL = r"[|\uff5c]|/?(?:s|bos|eos|think|tool_\w++|\w+?_of_turn|<?SYS)>|\w++\|>"
_RULES = (
    rf"[{_OPENERS}](?={_GAP}(?i:{_TAGS})|{_CONTROL})",
    r"\[(?=/?(?:INST|SYSTEM_PROMPT|THINK|TOOL_[A-Z]++)\])",
    r"&(?=lt;|amp;|#\d)",  # or an escaped text would equal one that spells out the escape
    r"[\ud800-\udfff]",  # lone surrogates cannot be encoded
)
_NAMED = {"<": "&lt;", "&": "&amp;"}


class Escaper:
    """Writes the first character of each reserved string as an HTML entity. Other text is left as it is."""

    def __init__(self, added_tokens: Iterable[str] = ()) -> None:
        rests = defaultdict(list)
        for token in added_tokens:
            rests[token[0]].append(re.escape(token[1:]))
        # Lookaheads, so that a reserved string that starts inside another is escaped too.
        rules = [f"{re.escape(first)}(?=(?i:{'|'.join(rest)}))" for first, rest in rests.items()]
        self._reserved = re.compile("|".join((*_RULES, *rules)))

    def __call__(self, text: str) -> str:
        return self._reserved.sub(lambda match: _NAMED.get(match[0]) or f"&#{ord(match[0])};", text)
