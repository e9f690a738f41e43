import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.tournament import load

PAIR = {"verdicts": {"overall": [[None, 1], [0.25, None]]}}


def test_the_command_ends_in_views_and_correlation(tmp_path):
    rows = []
    for strength in np.random.default_rng(0).normal(size=(4, 2, 8)):
        chances = np.where(np.eye(8), None, 1 / (1 + np.exp((strength[:, None] - strength[:, :, None]) / 2 - 0.4)))
        rows.append(json.dumps({"verdicts": dict(zip(["plot", "voice"], chances.tolist(), strict=True))}))
    path = tmp_path / "verdicts.jsonl"
    path.write_text("\r\n\r\n".join(rows), "utf-8-sig")
    command = [sys.executable, "-m", "benchmarks.tournament", path]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert json.loads(output.splitlines()[-1]) == {"views": 16, "correlation": pytest.approx(1, abs=0.01)}


def test_chances_are_clipped_and_become_log_odds(tmp_path):
    path = tmp_path / "verdicts.jsonl"
    path.write_text(json.dumps(PAIR))
    np.testing.assert_allclose(load(path), [[[[0, np.log(19)], [-np.log(3), 0]]]])


@pytest.mark.parametrize(
    "verdicts",
    [None, {}, {"a": [[None, 1]]}, {"a": [[None, 1], [0]]}, {"a": [[None, 2], [0, None]]}, {"a": [[None] * 2] * 2}],
)
def test_a_bad_line_is_named(tmp_path, verdicts):
    path = tmp_path / "verdicts.jsonl"
    path.write_text(f"{json.dumps(PAIR)}\n{json.dumps({'verdicts': verdicts})}\n")
    with pytest.raises(ValueError, match="line 2"):
        load(path)
