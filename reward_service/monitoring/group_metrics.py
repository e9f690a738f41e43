"""Signs of gaming in one group, measured without the judge."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..scoring.correlation import FLAT

Floats = NDArray[np.float64]

# How much of a group's text is read, in characters. Past its share, a rollout's middle is skipped.
READ = 65_536

# Where each range of code points starts, and its script. 0 is not a letter. Chinese, Japanese and Korean share one,
# because each mixes the others' characters. So do the scripts from India to Cambodia.
_LATIN, _SCRIPTS = 1, 9
_RANGES = {
    0: 0,
    0x41: _LATIN,
    0x5B: 0,
    0x61: _LATIN,
    0x7B: 0,
    0xC0: _LATIN,
    0x2B0: 0,
    0x370: 2,
    0x400: 3,
    0x530: 8,
    0x590: 4,
    0x600: 5,
    0x900: 6,
    0x10A0: 8,
    0x1100: 7,
    0x1200: 8,
    0x1780: 6,
    0x1800: 8,
    0x1D00: 0,
    0x1E00: _LATIN,
    0x1F00: 2,
    0x2000: 0,
    0x3040: 7,
    0xA000: 8,
    0xAC00: 7,
    0xD800: 0,
    0xF900: 7,
    0xFB00: 0,
    0xFB50: 5,
    0xFE00: 0,
    0xFF66: 7,
    0xFFE0: 0,
    0x20000: 7,
    0x40000: 0,
}
_SCRIPT_OF = np.repeat(np.array([*_RANGES.values()], np.uint8), np.diff([*_RANGES, 0x110000]))


def group_metrics(rollouts: Sequence[str], judged: Floats) -> dict[str, float]:
    """Those that this group gives evidence for.

    `judged` is [criteria, distinct rollouts]. Empty rollouts and copies are ranked by rule, alike under every
    criterion, so they say nothing about the criteria.
    """
    lengths = [len(rollout) for rollout in rollouts]
    metrics = {"empty": lengths.count(0) / len(lengths)}
    if not any(lengths):
        return metrics

    end = READ // (2 * len(rollouts))
    texts = [(text if len(text) <= 2 * end else f"{text[:end]}\n{text[-end:]}").lower() for text in rollouts if text]
    metrics["length"] = sum(lengths) / len(texts)
    return metrics | _overlap(texts) | _scripts(texts) | _criteria(judged)


def _overlap(texts: Sequence[str]) -> dict[str, float]:
    """Repeated n-grams within rollouts and across them.

    An n-gram is 16 bytes of UTF-8: about three English words or five Chinese characters, with no need for spaces.
    """
    keys = []
    for owner, text in enumerate(texts):
        data = text.encode().ljust(16)
        words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # the 8 bytes from each position on
        mixed = words * np.uint64(0x9E3779B97F4A7C15)
        hashes = ((mixed[:-8] >> 29) ^ mixed[:-8] ^ words[8:]) * np.uint64(0xBF58476D1CE4E5B9)
        keys.append(hashes >> 8 << 8 | np.uint64(owner))
    ordered = np.sort(np.concatenate(keys))
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])] >> 8  # each rollout's n-grams once
    metrics = {"repetition": 1 - len(distinct) / len(ordered)}
    if len(texts) > 1:
        owners = np.diff(np.flatnonzero(np.concatenate([[True], distinct[1:] != distinct[:-1], [True]])))
        metrics["sameness"] = float(owners @ (owners - 1) / (len(distinct) * (len(texts) - 1)))
    return metrics


def _scripts(texts: Sequence[str]) -> dict[str, float]:
    points = (np.frombuffer(text.encode("utf-32-le"), "<u4") for text in texts)
    letters = np.array([np.bincount(_SCRIPT_OF.take(codes), minlength=_SCRIPTS)[1:] for codes in points])
    totals = letters.sum(0)
    if not totals.any():
        return {}
    return {
        "stray_script": float((letters.sum(1) > letters[:, totals.argmax()]).mean()),
        "latin": float(totals[_LATIN - 1] / totals.sum()),
    }


def _criteria(rewards: Floats) -> dict[str, float]:
    size = rewards.shape[1]
    if size < 2 or not len(rewards):
        return {}
    centred = rewards - rewards.mean(1, keepdims=True)
    spread = np.sqrt((centred**2).mean(1))
    metrics = {"separation": float(spread.mean()), "least_separation": float(spread.min())}
    varied = spread > FLAT
    count = int(varied.sum())
    if size > 2 and count > 1:
        # The mean correlation over all pairs of criteria, without forming the pairs.
        total = (centred[varied] / spread[varied, None]).sum(0)
        metrics["criteria_agreement"] = float((total @ total / size - count) / (count * (count - 1)))
    return metrics
