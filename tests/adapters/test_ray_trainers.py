import pytest

from tests.adapters.isolated import run_isolated


@pytest.mark.parametrize(
    "trainer", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("verl", "openrlhf")]
)
def test_against_the_trainers_real_classes(trainer):
    assert run_isolated("-m", "pytest", "-q", f"tests/adapters/{trainer}_cases.py") == 0
