"""A word-level tokenizer and a random policy. The fake judge prefers whichever rollout says "good" more often."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

SPECIAL = ["<pad>", "<end>", "<unk>", "<user>", "<assistant>", "<think>", "</think>"]
WORDS = ["good", "bad", "red", "sea", "fox", "hill", "rain", "cat", "write", "preamble"]
TEMPLATE = (
    "preamble {% for message in messages %}<{{ message.role }}> {{ message.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<assistant> "
    "{% if thinking is defined %}<think> {% if not thinking %}</think> {% endif %}{% endif %}{% endif %}"
)
RUBRIC = [{"name": name, "description": f"is {name}"} for name in ("vivid", "brief", "kind")]


def tokenizer():
    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(SPECIAL + WORDS)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.add_special_tokens(SPECIAL)
    return PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="<end>", unk_token="<unk>", chat_template=TEMPLATE
    )


def policy(vocabulary=None):
    vocabulary = vocabulary or len(SPECIAL + WORDS)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=vocabulary, pad_token_id=0, eos_token_id=1, bos_token_id=None, **sizes)
    return LlamaForCausalLM(config)


def save(folder):
    policy().save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def chat(text):
    return [{"role": "user", "content": text}]
