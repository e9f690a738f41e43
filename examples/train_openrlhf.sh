#!/bin/sh
# Dr. GRPO in OpenRLHF on rcrl's rewards, on one GPU. Start `rcrl serve` first. Further arguments are passed on.
here=$(cd "$(dirname "$0")" && pwd)

exec python -m rcrl_client.adapters.openrlhf \
    --rcrl.run openrlhf-example \
    --rcrl.rubric creative_writing \
    --rcrl.steps_per_stage 4 \
    --actor.model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct \
    --data.prompt_dataset "$here/prompts.jsonl" \
    --data.input_key prompt \
    --data.apply_chat_template \
    --data.max_len 384 \
    --rollout.max_new_tokens 256 \
    --rollout.batch_size 2 \
    --rollout.n_samples_per_prompt 8 \
    --train.batch_size 16 \
    --train.num_episodes 13 \
    --algo.advantage.estimator dr_grpo \
    --algo.kl.init_coef 0 \
    --eval.dataset "$here/probes.jsonl" \
    --eval.steps 13 \
    --eval.n_samples_per_prompt 1 \
    --ckpt.path outputs/openrlhf-example \
    --ckpt.save_steps 13 \
    --ckpt.load_enable \
    --ckpt.best_metric_key none \
    --actor.num_nodes 1 \
    --actor.num_gpus_per_node 1 \
    --vllm.num_engines 1 \
    --vllm.tensor_parallel_size 1 \
    --vllm.gpu_memory_utilization 0.3 \
    --train.colocate_all \
    "$@"
