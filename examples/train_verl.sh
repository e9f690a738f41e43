#!/bin/sh
# Dr. GRPO in verl on rcrl's rewards, on one GPU. Start `rcrl serve` first. Further arguments go to verl.
here=$(cd "$(dirname "$0")" && pwd)

exec python -m verl.trainer.main_ppo \
    trainer.v1.sampler.custom_sampler.path=pkg://rcrl_client.adapters.verl \
    trainer.v1.sampler.custom_sampler.name=sampler \
    +trainer.v1.sampler.sampler_kwargs.run=verl-example \
    +trainer.v1.sampler.sampler_kwargs.rubric=creative_writing \
    +trainer.v1.sampler.sampler_kwargs.steps_per_stage=4 \
    data.train_files="$here/prompts.jsonl" \
    data.val_files="$here/probes.jsonl" \
    data.train_batch_size=2 \
    data.max_prompt_length=128 \
    data.max_response_length=256 \
    algorithm.adv_estimator=grpo \
    algorithm.norm_adv_by_std_in_grpo=False \
    actor_rollout_ref.model.path=HuggingFaceTB/SmolLM2-135M-Instruct \
    actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-sum-norm \
    actor_rollout_ref.actor.loss_scale_factor=256 \
    actor_rollout_ref.actor.ppo_mini_batch_size=2 \
    actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=4 \
    actor_rollout_ref.rollout.name=vllm \
    actor_rollout_ref.rollout.n=8 \
    actor_rollout_ref.rollout.tensor_model_parallel_size=1 \
    actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=4 \
    actor_rollout_ref.rollout.agent.num_workers=2 \
    trainer.val_before_train=True \
    trainer.test_freq=13 \
    trainer.save_freq=13 \
    trainer.total_epochs=13 \
    trainer.n_gpus_per_node=1 \
    trainer.logger=console \
    trainer.default_local_dir=outputs/verl-example \
    "$@"
