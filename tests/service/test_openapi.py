import subprocess
import sys
from pathlib import Path

from tests.processes import Service


def test_schemathesis_finds_no_server_error_and_no_undocumented_reply(service, tmp_path):
    with Service(tmp_path, engine="openai", engine_url=service.engine.url, token="fuzz") as own:
        checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{own.url}/openapi.json", "--checks", checks]
        options = [
            "--header",
            "Authorization: Bearer fuzz",
            "--phases",
            "examples,fuzzing",
            "--max-examples",
            "25",
            "--seed",
            "1",
            "--suppress-health-check",
            "all",
        ]
        done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
