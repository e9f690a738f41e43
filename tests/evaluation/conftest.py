import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM


@pytest.fixture(scope="package")
def base(tmp_path_factory):
    """A tiny random model, which writes noise."""
    folder = tmp_path_factory.mktemp("models") / "base"
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=512, **sizes)).save_pretrained(
        folder
    )
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="package")
def run_folder(base):
    """A run whose checkpoint-2 writes noise, and whose checkpoint-10 writes "good", which the fake judge likes."""
    folder = base.parent / "run"
    model = get_peft_model(LlamaForCausalLM.from_pretrained(base), LoraConfig(r=16, target_modules=["lm_head"]))

    def save(step):
        model.save_pretrained(folder / f"checkpoint-{step}", save_embedding_layers=False)
        (folder / f"checkpoint-{step}/trainer_state.json").write_text(json.dumps({"global_step": step}))

    save(2)
    tokenizer = AutoTokenizer.from_pretrained(base)
    (good,) = tokenizer.encode(" good")
    head = model.get_base_model().lm_head
    # Raise the logit of " good" after a prompt's last token, a newline, and after itself.
    states = model.get_base_model().model.embed_tokens.weight[[*tokenizer.encode("\n"), good]]
    with torch.no_grad():
        head.lora_A.default.weight.copy_(torch.eye(16))
        head.lora_B.default.weight[good] = 10 * torch.linalg.pinv(states).sum(1)
    save(10)
    return folder
