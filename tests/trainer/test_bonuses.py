import pytest
import torch

from rcrl_trainer.bonuses import Bonuses, leverage, projection, with_example, z_scores
from rcrl_trainer.grpo_config import grpo_config
from rcrl_trainer.monitor import repetition
from rcrl_trainer.prompt_sets import prompt_tokens
from rcrl_trainer.training import Policy
from tests.adapters import tiny
from tests.trainer.conftest import policy

PROMPT = tiny.chat("write sea")


@pytest.fixture
def bonuses(recipe, tmp_path):
    bonuses = Bonuses()
    bonuses.trainer = Policy(recipe()).trainer(grpo_config(recipe(), tmp_path, ranks=1), lambda **_: [])
    bonuses.trainer.model.train()
    return bonuses


def test_leverage_is_shared_among_rows_that_point_the_same_way():
    vectors = torch.tensor([[1.0, 0], [1, 0], [1, 0], [0, 1]])
    assert leverage(vectors).tolist() == pytest.approx([1 / 4, 1 / 4, 1 / 4, 1 / 2])


def test_z_scores_of_a_tied_group_are_zero():
    assert z_scores(torch.tensor([3.0, 3.0])).tolist() == [0, 0]
    assert z_scores(torch.tensor([1.0, 5.0])).tolist() == pytest.approx([-1, 1], abs=1e-5)


def test_the_projection_has_256_unit_columns():
    assert projection(16).norm(dim=0).tolist() == pytest.approx([1] * 256)


def test_exploration_favours_the_odd_one_out_of_each_group(bonuses):
    usual, odd = [7, 7, 8], [11, 12]
    scores = bonuses.exploration([PROMPT] * 8, [usual, usual, odd, usual, usual, odd, odd, odd])
    high, low = 3**0.5, -(3**-0.5)
    assert scores == pytest.approx([low, low, high, low, high, low, low, low], abs=1e-2)
    assert bonuses.trainer.model.training


def test_usefulness_is_the_drop_in_siblings_loss(bonuses):
    group, tokenizer = [[7, 8, 9], [10, 10], [11, 7, 1], [13]], tiny.tokenizer()

    def loss(prompt, rollout):
        head = prompt_tokens(tokenizer, prompt, {})
        labels = torch.tensor([[-100] * len(head) + rollout])
        return policy()(torch.tensor([head + rollout]), labels=labels).loss.item()

    def drop(example):
        shown = with_example(PROMPT, tokenizer.decode(example, skip_special_tokens=True))
        return sum(loss(PROMPT, sibling) - loss(shown, sibling) for sibling in group if sibling is not example)

    expected = z_scores(torch.tensor([drop(example) for example in group])).tolist()
    assert max(expected) > 0.5
    assert bonuses.usefulness([PROMPT] * 4, group) == pytest.approx(expected, abs=1e-2)


def test_probes_get_no_bonus(bonuses):
    bonuses.trainer.model.eval()
    assert bonuses.exploration([PROMPT], [[7]]) == bonuses.usefulness([PROMPT], [[7]]) == [0]


@pytest.mark.parametrize(("tokens", "share"), [([1, 1], 0), ([1, 2, 3, 4, 5], 0), ([1] * 7, 0.75)])
def test_repetition(tokens, share):
    assert repetition(tokens) == share
