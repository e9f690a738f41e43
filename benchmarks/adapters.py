"""Time one adapter on 1,024 rollouts of 500 tokens, against the real service on an instant judge.

    python -m benchmarks.adapters trl
    RCRL_TEST_PYTHON=.venv/bin/python .venvs/verl/bin/python -m benchmarks.adapters verl    # likewise openrlhf

An adapter's time runs from token ids in the trainer's form to rewards in the trainer's form. Beside it is the bare
client's, for the same groups already decoded. The last line is JSON.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from rcrl_client import Client
from rcrl_client.launch import free_port
from tests.adapters.isolated import is_isolated, local_ray, run_isolated
from tests.processes import PYTHON, SMALL_MODEL, Server

GROUPS, SIZE, TOKENS, REPEATS = 128, 8, 500, 5
PROMPT = [{"role": "user", "content": "Write a short story about a lighthouse."}]


@contextmanager
def trl(folder, tokenizer, rollouts):
    from rcrl_client.adapters.trl import RcrlReward
    from tests.adapters.trl_setup import make_trainer

    reward = RcrlReward("adapter")
    make_trainer(reward, folder, None, {"processing_class": tokenizer}, num_generations=SIZE).model.train()
    yield lambda: reward([PROMPT] * len(rollouts), [], rollouts, log_metric=lambda *_: None)


@contextmanager
def verl(folder, tokenizer, rollouts):
    import torch
    import transfer_queue as tq
    from verl.utils.tensordict_utils import list_of_dict_to_tensordict

    from tests.adapters import tiny
    from tests.adapters.verl_setup import example_config, make_trainer

    tiny.policy().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    with local_ray():
        config = example_config(folder)
        tq.init(config.transfer_queue)
        sampler = make_trainer(config).replay_buffer
        sampler._start(0)
        batch = SimpleNamespace(keys=[f"{n // SIZE}_{n % SIZE}_0" for n in range(len(rollouts))], partition_id="train")
        mask = torch.ones(TOKENS, dtype=torch.int64)
        prompt = {"raw_prompt": PROMPT, "prompts": torch.tensor(tokenizer.encode(PROMPT[0]["content"]))}
        rows = [prompt | {"responses": torch.tensor(each), "response_mask": mask} for each in rollouts]
        tq.kv_batch_put(**vars(batch), fields=list_of_dict_to_tensordict(rows))
        yield lambda: sampler._score(batch, 0, "train")
        tq.close()


@contextmanager
def openrlhf(folder, tokenizer, rollouts):
    from rcrl_client.adapters.openrlhf.launcher import prepare
    from tests.adapters import tiny
    from tests.adapters.openrlhf_setup import LocalWorker, example_arguments

    sizes = f"--rollout.n_samples_per_prompt={SIZE} --rollout.batch_size={GROUPS} --eval.dataset="
    arguments = example_arguments(folder, tiny.save(folder / "model"), [{"prompt": PROMPT}] * GROUPS)
    worker = LocalWorker(prepare([*arguments, *sizes.split(), "--rcrl.steps_per_stage=100"])[0][-1])
    worker.llm.tokenizer = tokenizer

    async def batch():
        waiting = iter(rollouts)

        async def generate(*_, **__):
            output = SimpleNamespace(token_ids=next(waiting), finish_reason="stop", logprobs=None)
            return SimpleNamespace(outputs=[output])

        worker.generate = generate
        await asyncio.gather(*(worker.group(PROMPT[0]["content"], size=SIZE) for _ in range(GROUPS)))

    yield lambda: asyncio.run(batch())


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(adapter, folder):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    draw = random.Random(0)
    rollouts = [draw.choices(range(260, 4000), k=TOKENS) for _ in range(GROUPS * SIZE)]
    texts = tokenizer.batch_decode(rollouts)
    groups = [{"prompt": PROMPT, "completions": texts[n : n + SIZE], "step": 0} for n in range(0, len(texts), SIZE)]
    port = free_port()
    settings = {"RCRL_PORT": str(port), "RCRL_STORE": str(folder / "rcrl.db"), "RCRL_LOG_LEVEL": "warning"}
    with Server([PYTHON, "-m", "tests.fakes.instant_service"], port, folder / "service.log", settings) as service:
        os.environ["RCRL_URL"] = service.url
        with adapter(folder, tokenizer, rollouts) as batch, Client() as client:
            times = [(seconds(batch), seconds(lambda: client.score_groups(groups))) for _ in range(1 + REPEATS)]
            assert [run.groups for run in client.list_runs()] == [GROUPS * len(times)] * 2
    medians = (round(statistics.median(column), 3) for column in zip(*times[1:], strict=True))
    return dict(zip(("adapter_seconds", "client_seconds"), medians, strict=True))


if __name__ == "__main__":
    adapters = {"trl": trl, "verl": verl, "openrlhf": openrlhf}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("adapter", choices=adapters)
    name = parser.parse_args().adapter
    if name == "verl" and not is_isolated():
        raise SystemExit(run_isolated("-m", "benchmarks.adapters", name))
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps({"adapter": name, "rollouts": GROUPS * SIZE} | measure(adapters[name], Path(temporary))))
