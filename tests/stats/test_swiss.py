import asyncio
from itertools import groupby

import numpy as np
import pytest

from benchmarks.fidelity import raw_swiss, simulate
from benchmarks.tournament import Recording, fidelity, play_round_robin, play_swiss, replay
from reward_service.scoring.swiss import swiss
from reward_service.scoring.winners import SURE

KINDS = ["timid", "confident", "winner-only"]


def play(odds, seed=0, **options):
    judge = Recording(odds)
    return asyncio.run(play_swiss(judge, seed, **options)), judge


def groups(kind, count, size=8):
    rng = np.random.default_rng(7)
    return [simulate(kind, size, rng) for _ in range(count)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("size", [2, 3, 4, 5, 7, 8, 12, 33])
def test_wins_are_complementary_chances(kind, hard, size):
    wins, _ = play(simulate(kind, size, np.random.default_rng(size), criteria=3), hard=hard)
    assert wins.shape == (3, size, size)
    assert wins.min() >= 0
    np.testing.assert_allclose(wins + wins.transpose(0, 2, 1), 1, atol=1e-12)


@pytest.mark.parametrize("kind", ["timid", "winner-only"])
@pytest.mark.parametrize("size", [4, 5, 6, 7, 8, 9, 12, 17])
def test_everyone_plays_in_even_slots_with_no_rematch(kind, size):
    for rounds in range(2, size + 2):
        _, judge = play(groups(kind, 1, size)[0], rounds, rounds=rounds)
        first, second = (np.bincount(slot, minlength=size) for slot in np.array(judge.views).T)
        assert len({frozenset(view) for view in judge.views if view[0] != view[1]}) == len(judge.views)
        assert len(judge.views) == min(rounds * ((size + 1) // 2), size * (size - 1) // 2)
        # Adaptive rounds can run short of pairs that would even the slots.
        assert np.abs(first - second).max() <= (2 if kind == "winner-only" and rounds > size - 3 else 1)
        assert (first + second).min() >= 1


@pytest.mark.parametrize("kind", ["timid", "winner-only"])
@pytest.mark.parametrize(("size", "views"), [(2, 2), (3, 6), (4, 6), (7, 16), (8, 16), (32, 96), (128, 512)])
def test_default_number_of_views(kind, size, views):
    assert len(play(groups(kind, 1, size)[0])[1].views) == views


@pytest.mark.parametrize("bias", [0, 0.6, -2.4, SURE, -SURE, 30])
@pytest.mark.parametrize("hard", [False, True])
def test_slot_bias_alone_favours_nobody(bias, hard):
    for size, rounds in (2, None), (3, 2), (4, None), (7, None), (8, 3), (17, None):
        wins, _ = play(np.full((2, size, size), float(bias)), rounds=rounds, hard=hard)
        np.testing.assert_allclose(wins, 0.5, atol=1e-6)


@pytest.mark.parametrize(("size", "rounds"), [(2, None), (3, 2), (4, 2), (4, None), (7, None), (8, 3)])
def test_slot_bias_does_not_change_the_wins(size, rounds):
    (odds,) = groups("timid", 1, size)
    np.testing.assert_allclose(play(odds + 2.4, rounds=rounds)[0], play(odds, rounds=rounds)[0], atol=1e-9)


@pytest.mark.parametrize("scale", [0.1, 1, 15])
def test_a_consistent_judge_is_recovered_at_any_scale(scale):
    strength = scale * np.linspace(-1, 1, 8)
    odds = (strength[:, None] - strength + 1.5)[None]
    exact = asyncio.run(play_round_robin(Recording(odds), 0))
    np.testing.assert_allclose(play(odds)[0], exact, atol=0.01)
    np.testing.assert_allclose(play(odds, hard=True)[0], (1 + np.sign(exact - 0.5)) / 2, atol=0.01)


@pytest.mark.parametrize("hard", [False, True])
def test_enough_rounds_are_the_round_robin(hard):
    (odds,) = groups("confident", 1)
    assert (play(odds, rounds=14, hard=hard)[0] == asyncio.run(play_round_robin(Recording(odds), 0, hard))).all()


def test_log_odds_take_one_batch_in_which_first_rollouts_are_together():
    [batch] = play(groups("confident", 1)[0])[1].batches
    assert len(list(groupby(first for first, _ in batch))) == len({first for first, _ in batch})


@pytest.mark.parametrize("kind", ["timid", "confident"])
def test_rounding_moves_no_pairing_and_little_reward(kind):
    rng = np.random.default_rng(0)
    exact = groups(kind, 30)
    moved = [odds + rng.normal(0, 0.05, odds.shape) for odds in exact]
    assert all(play(a)[1].views == play(b)[1].views for a, b in zip(exact, moved, strict=True))
    assert np.abs(replay(exact, play_swiss)[1] - replay(moved, play_swiss)[1]).max() < 0.03


def test_the_seed_alone_chooses_the_pairings():
    (odds,) = groups("winner-only", 1)
    assert play(odds, 5)[1].views == play(odds, 5)[1].views != play(odds, 6)[1].views


def test_winners_steer_the_pairings_by_their_weight():
    heavy, light, other = groups("winner-only", 3)

    def views(*criteria):
        judge = Recording(np.concatenate(criteria))
        asyncio.run(swiss(8, np.array([1.0, 0.0]), judge.compare, probabilities=False, seed=0, rounds=None, hard=False))
        return judge.views

    assert views(heavy, light) == views(heavy, other) != views(other, light)


@pytest.mark.parametrize(("kind", "least"), [("timid", 0.95), ("confident", 0.91), ("winner-only", 0.86)])
def test_it_tracks_the_round_robin_better_than_raw_wins(kind, least):
    sample = groups(kind, 100)
    ours = fidelity(sample, play_swiss, [0])["correlation"]
    assert ours > max(least, fidelity(sample, raw_swiss, [0])["correlation"] + 0.03)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hard", [False, True])
def test_advantages_are_on_the_round_robins_scale(kind, hard):
    sample = groups(kind, 100)
    _, ours = replay(sample, lambda judge, seed: play_swiss(judge, seed, hard=hard))
    _, exact = replay(sample, lambda judge, seed: play_round_robin(judge, seed, hard))
    assert ours @ exact / (ours @ ours) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("scale", [1, 1.01])
@pytest.mark.parametrize("probabilities", [False, True])
def test_the_judge_says_what_its_verdicts_are_and_their_values_do_not(probabilities, scale):
    judge = Recording(scale * groups("winner-only", 1)[0])  # log 19, or next to it
    judge.gives_probabilities = probabilities
    asyncio.run(play_swiss(judge, 0))
    assert len(judge.batches) == (1 if probabilities else 5)
