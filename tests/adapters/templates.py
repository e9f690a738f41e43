"""Tokenizers with the chat templates that TRL ships. Every mark is a special token, which decoding would skip."""

import re
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
MARKS = re.compile(r"<\|\w+\|?>|<\w+\|>|<\uff5c[^>]+>|</?think>|\[/?(?:THINK|INST)\]")


def tokenizer(name, eos="<|im_end|>"):
    template = (FOLDER / f"{name}.jinja").read_text()
    core = Tokenizer(models.BPE({byte: n for n, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(sorted({"<pad>", "<s>", eos, *MARKS.findall(template)}))
    ends = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": eos}
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **ends)
