"""Dr. GRPO in TRL on rcrl's rewards. Start `rcrl serve`, then: python examples/train_trl.py"""

import argparse
from pathlib import Path

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from rcrl_client.adapters.trl import RcrlReward

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--run", default="trl-example")
parser.add_argument("--steps", type=int, default=26)
parser.add_argument("--resume", action="store_true")
args = parser.parse_args()
here = Path(__file__).parent

reward = RcrlReward(run=args.run, rubric="creative_writing", steps_per_stage=max(1, args.steps // 13))
config = GRPOConfig(
    output_dir=f"outputs/{args.run}",
    max_steps=args.steps,
    num_generations=4,
    per_device_train_batch_size=4,
    max_completion_length=32,
    learning_rate=5e-6,
    # Dr. GRPO.
    loss_type="dr_grpo",
    scale_rewards="none",
    beta=0.0,
    # The probes: step 0 makes the references, and later evaluations are judged against them.
    eval_on_start=True,
    eval_strategy="steps",
    eval_steps=max(1, args.steps // 2),
    num_generations_eval=1,
    per_device_eval_batch_size=4,
    logging_steps=1,
    save_steps=10,
    use_cpu=not torch.cuda.is_available(),
    bf16=torch.cuda.is_available(),
    report_to="none",
)
trainer = GRPOTrainer(
    model=args.model,
    args=config,
    reward_funcs=[reward],
    train_dataset=Dataset.from_json(str(here / "prompts.jsonl")),
    eval_dataset=Dataset.from_json(str(here / "probes.jsonl")),
)
reward.attach(trainer)
trainer.train(resume_from_checkpoint=args.resume)
