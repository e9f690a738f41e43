import uuid

import pytest

from rcrl_client import Client


@pytest.fixture
def client(service, monkeypatch):
    """A client of the shared service, which adapters then find through the environment, as users' do."""
    monkeypatch.setenv("RCRL_URL", service.url)
    monkeypatch.setenv("RCRL_TOKEN", service.token)
    with Client() as client:
        yield client


@pytest.fixture
def name():
    return f"run-{uuid.uuid4().hex[:8]}"
