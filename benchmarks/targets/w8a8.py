"""A copy of a model in the format from which vLLM multiplies in int8. It cannot quantise dense layers by itself."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

INTEGERS = {"num_bits": 8, "type": "int", "symmetric": True}
SCHEME = {
    "targets": ["Linear"],
    "weights": INTEGERS | {"strategy": "channel", "dynamic": False},
    "input_activations": INTEGERS | {"strategy": "token", "dynamic": True},
}


def write(name, folder):
    model = AutoModelForCausalLM.from_pretrained(name, dtype="auto")
    tensors = {}
    for key, weight in model.requires_grad_(False).named_parameters():
        if key.endswith("_proj.weight"):
            tensors[f"{key}_scale"] = scale = weight.abs().amax(1, keepdim=True).float().clamp(min=1e-30) / 127
            tensors[key] = (weight / scale).round().to(torch.int8)
        else:
            tensors[key] = weight
    save_file(tensors, Path(folder, "model.safetensors"))
    model.config.quantization_config = {
        "quant_method": "compressed-tensors",
        "format": "int-quantized",
        "ignore": ["lm_head"],
        "config_groups": {"all": SCHEME},
    }
    model.config.save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)
