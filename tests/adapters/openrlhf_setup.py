"""OpenRLHF's real datasets, sample generator and rollout workers. Only vLLM is replaced."""

import json
import os
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

from tests.adapters import tiny

ROOT = Path(__file__).parents[2]
FAKE_VLLM = str(Path(__file__).with_name("fake_vllm"))
sys.path.insert(0, FAKE_VLLM)
# For Ray's workers.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [FAKE_VLLM, str(ROOT), os.environ.get("PYTHONPATH")]))

from openrlhf.datasets import PromptDataset  # noqa: E402
from openrlhf.trainer.ppo_utils.samples_generator import SamplesGenerator  # noqa: E402
from openrlhf.trainer.ray.vllm_engine import RolloutRayActor, _load_agent_executor  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402
from vllm import AsyncLLMEngine  # noqa: E402

# One prompt repeats, so that text cannot tell groups apart.
PROMPTS = [{"prompt": tiny.chat("write sea")}] * 6
PROBES = [{"prompt": tiny.chat(f"write {word}")} for word in ("fox", "hill", "rain")]


def example_arguments(folder, model, prompts=PROMPTS, probes=PROBES):
    """The arguments of examples/train_openrlhf.sh, on these rows and with G = 4."""
    for name, rows in (("prompts", prompts), ("probes", probes)):
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = (ROOT / "examples/train_openrlhf.sh").read_text().partition("adapters.openrlhf")[2]
    example = shlex.split(command.replace("\\\n", "").replace("$here", str(folder)))[:-1]
    small = f"--actor.model_name_or_path {model} --ckpt.path {folder} --rollout.n_samples_per_prompt 4"
    return [*example, *small.split(), "--rcrl.steps_per_stage=1"]


def sample_generator(agent_file, workers, prompts=PROMPTS):
    engines = [
        RolloutRayActor.options(num_cpus=0).remote(agent_func_path=agent_file, num_gpus=0) for _ in range(workers)
    ]
    space, tokenizer = SimpleNamespace, tiny.tokenizer()
    args = space(
        data=space(input_key="prompt", apply_chat_template=True),
        vllm=space(enable_sleep=False),
        rollout=space(batch_size=2, n_samples_per_prompt=4),
        algo=space(dynamic_filtering_enable=False, advantage=space(is_correction_level="off")),
    )
    strategy = space(args=args, is_rank_0=bool)
    datasets = [PromptDataset(rows, tokenizer, strategy) for rows in (prompts, PROBES)]
    loaders = [DataLoader(dataset, collate_fn=dataset.collate_fn) for dataset in datasets]
    return SamplesGenerator(strategy, *loaders, tokenizer, engines)


class LocalWorker:
    """A rollout worker's own methods, without Ray."""

    generate = RolloutRayActor.__ray_actor_class__.generate
    generate_responses = RolloutRayActor.__ray_actor_class__.generate_responses

    def __init__(self, agent_file):
        self.executor, self.llm = _load_agent_executor(agent_file), AsyncLLMEngine()

    def group(self, text="write sea", label="", size=4, max_tokens=64, **template):
        tokenizer = self.llm.tokenizer
        prompt = tokenizer.apply_chat_template(tiny.chat(text), tokenize=False, add_generation_prompt=True, **template)
        params = SimpleNamespace(max_tokens=max_tokens, logprobs=None)
        return self.generate_responses(prompt, label, params, 2048, tokenizer, size)
