import uuid

import pytest

from rcrl_client import Client, Group


@pytest.fixture
def client(service, monkeypatch):
    """A client of the shared service, which adapters then find through the environment, as users' do."""
    monkeypatch.setenv("RCRL_URL", service.url)
    monkeypatch.setenv("RCRL_TOKEN", service.token)
    with Client() as client:
        yield client


@pytest.fixture
def sent(monkeypatch):
    """The groups that adapters in this process send."""
    sent, score_groups = [], Client.score_groups

    def recording(self, groups):
        sent.extend(Group(**group) for group in groups)
        return score_groups(self, groups)

    monkeypatch.setattr(Client, "score_groups", recording)
    return sent


@pytest.fixture
def name():
    return f"run-{uuid.uuid4().hex[:8]}"
