import json
import socket
import subprocess

import pytest

from tests.inprocess import GROUP
from tests.processes import PYTHON, clean_environment


def rcrl(*arguments, **variables):
    command = [PYTHON, "-m", "reward_service", *map(str, arguments)]
    done = subprocess.run(command, env=clean_environment(**variables), capture_output=True, text=True, timeout=300)
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture
def remote(service):
    return {"RCRL_URL": service.url, "RCRL_TOKEN": service.token}


def test_score_streams_results_and_names_bad_lines(remote, tmp_path):
    stepless = {"ID": 7, "Prompt": "p", "completions": ["good", "plain"], "scores": [1, 0], "run": "live"}
    lines = [
        json.dumps(GROUP | {"step": 0.0}),
        "",
        "{oops",
        json.dumps(GROUP | {"completions": [3]}),
        json.dumps(stepless),
    ]
    (tmp_path / "g.jsonl").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    done = rcrl("score", tmp_path / "g.jsonl", **remote)
    first, garbled, invalid, last = map(json.loads, done.stdout.splitlines())
    assert (first["line"], len(first["criteria"])) == (1, 1)
    assert garbled["error"]["message"].startswith("line 3 is not JSON")
    assert invalid["error"]["message"].startswith("line 4: completions[0]")
    assert (last["id"], len(last["criteria"]), last["rewards"][0] > 0.5) == (7, 13, True)
    assert done.returncode == 1
    assert all(text in done.stderr for text in ("2 of 4 lines failed", '["run", "scores"]', "4/4"))


def test_score_loads_its_own_judge_with_a_rubric_file(service, tmp_path):
    (tmp_path / "g.jsonl").write_text(json.dumps(GROUP | {"step": None}))
    (tmp_path / "r.yaml").write_text("- {name: kind, description: is kind}\n- {name: brief, description: is brief}")
    options = ["--rubric", tmp_path / "r.yaml", "--verdicts", "hard", "--step", 0]
    done = rcrl("score", tmp_path / "g.jsonl", "--engine", "openai", "--engine-url", service.engine.url, *options)
    assert json.loads(done.stdout)["criteria"] == [{"name": "kind", "weight": 1, "rewards": [0, 1, 0.5]}]
    assert done.returncode == 0


@pytest.mark.parametrize("served", [False, True])
def test_score_with_no_step_uses_the_rubrics_own_weights(service, remote, tmp_path, served):
    lines = [GROUP | {"step": None}, GROUP | {"step": None, "criteria": ["is kind", "is brief"]}, GROUP | {"step": 200}]
    (tmp_path / "g.jsonl").write_text("\n".join(map(json.dumps, [*lines, GROUP | {"completions": []}])))
    (tmp_path / "r.json").write_text(json.dumps([{"description": str(w), "weight": w} for w in (0.5, 0.3, 0.2)]))
    judge = remote if served else {"RCRL_ENGINE": "openai", "RCRL_ENGINE_URL": service.engine.url}
    done = rcrl("score", tmp_path / "g.jsonl", "--rubric", tmp_path / "r.json", **judge)
    *scored, bad = map(json.loads, done.stdout.splitlines())
    weights = [[round(criterion["weight"], 2) for criterion in line["criteria"]] for line in scored]
    assert weights == [[0.5, 0.3, 0.2], [0.5, 0.5], [0.42, 0.25, 0.33]]
    assert bad["error"]["message"].startswith("line 4: completions")


def test_a_run_can_be_amended(service, remote, tmp_path):
    with service.client() as client:
        client.put_run("amended", rubric=["is kidn"], steps_per_stage=7)
        client.score_group(**GROUP | {"step": 5}, run="amended")
        assert "Nothing changed" in rcrl("runs", "amend", "amended", **remote).stdout
        (tmp_path / "r.yaml").write_text("- is kind")
        done = rcrl("runs", "amend", "amended", "--rubric", tmp_path / "r.yaml", **remote)
        assert "from step 6 on:\n  Changed criterion_1 from 'is kidn' to 'is kind'." in done.stdout
        assert client.get_run("amended").settings.steps_per_stage == 7


def test_demo_shows_two_stages(service):
    done = rcrl("demo", "--engine", "openai", "--engine-url", service.engine.url)
    assert done.returncode == 0
    assert all(text in done.stdout for text in ("stage 1 of 13: 12 verdicts", "stage 3 of 13: 36", "plot_coherence"))


def test_runs_can_be_steered(service, remote):
    with service.client() as client:
        client.put_run("steered")
        client.score_group(**GROUP | {"step": 5}, run="steered")
    assert "the next stage opens at step 6" in rcrl("runs", "advance", "steered", **remote).stdout
    assert "steered\tstep 5" in rcrl("runs", "list", **remote).stdout
    assert "no run 'steerd'" in rcrl("runs", "delete", "steerd", **remote).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--engine", "gpt"], "engine: Input should be"), (["--store", "postgres://x"], "--store must be")],
)
def test_serve_names_a_bad_option(options, cause):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    done = rcrl("serve", "--port", port, *options)
    assert (done.returncode, cause in done.stderr) == (1, True)


def test_serve_names_a_taken_port(service):
    assert "cannot listen" in rcrl("serve", "--port", service.port).stderr
