"""A real server process on a real model."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rcrl_client import ContentRefused

STORIES = ["The fox crossed the frozen river at dusk.", "Rain. More rain.", "She kept the last letter unopened.", ""]


@pytest.mark.parametrize("mode", ["pairwise", "swiss", "absolute"])
def test_rewards_hold_under_permutation_and_beside_other_requests(real_service, mode):
    with real_service.client() as client, ThreadPoolExecutor() as threads:
        alone = client.score_group("Tell a story.", STORIES, 100, mode=mode)
        asked = [("Tell a story.", STORIES[::-1]), ("Write a poem.", STORIES)]
        turned, _ = threads.map(lambda group: client.score_group(*group, 100, mode=mode), asked)
    assert turned.rewards[::-1] == pytest.approx(alone.rewards, abs=1e-4)
    assert len(set(alone.rewards)) == 4
    assert alone.rewards[3] == 0
    assert 0 < alone.usage.computed_tokens < alone.usage.prompt_tokens


def test_a_judge_too_small_for_the_guard_is_found_out(real_service):
    with real_service.client() as client:
        assert not client.judge().guarded
        assert client.score_group("Tell a story.", STORIES, 0).guard is None
    assert "of its probes rightly" in real_service.log.read_text()


def test_a_rollout_beyond_the_context_loses_and_a_group_of_such_is_refused(real_service):
    with real_service.client() as client:
        context = client.judge().context_length
        result = client.score_group("Tell a story.", ["Short.", "word " * context], 0)
        assert (result.rewards, result.too_long) == ([1, 0], [1])
        with pytest.raises(ContentRefused, match=rf"completions\[1\].*{context}"):
            client.score_group("Tell a story.", ["tale " * context, "word " * context], 0)
