"""Does the judge follow each criterion? Pairs of sibling rollouts, of which one meets it, go through the service."""

from statistics import fmean

from rcrl_client import Client, local_service

from .measures import estimate, meets

PAIRS = 24


def check_judge(recipe, prompts, rollouts_by_prompt, output):
    """For each criterion, how often the rollout that meets it gets the higher reward. One pair a prompt."""
    results = {}
    with local_service(output / "check.db", recipe.judge) as service, Client(service.url, service.token) as client:
        for criterion in recipe.reward["rubric"]:
            rewards = []
            for prompt, texts in zip(prompts, rollouts_by_prompt, strict=True):
                pair = {meets(criterion["name"], text): text for text in texts}
                if len(pair) == 2 and len(rewards) < PAIRS:
                    result = client.score_group(prompt, [pair[True], pair[False]], step=0, criteria=[criterion])
                    rewards.append(result.rewards[0])
            accuracy = estimate([float(reward > 0.5) for reward in rewards])
            results[criterion["name"]] = {"pairs": len(rewards), "accuracy": accuracy, "mean_reward": fmean(rewards)}
    return results
