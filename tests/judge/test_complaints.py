import time
from email.utils import formatdate

import httpx
import pytest

from reward_service.engines.base import QuotaExhausted
from reward_service.engines.complaints import MaybeQuota, RateLimited, RefusedContent, complaint


@pytest.mark.parametrize(
    ("status", "message", "headers", "meaning"),
    [
        (402, "Insufficient credits", {}, QuotaExhausted),
        (400, "Your credit balance is too low to access the API", {}, MaybeQuota),
        (429, "Rate limit exceeded: free-models-per-day", {}, QuotaExhausted),
        (429, "Slow down", {"retry-after": "7200"}, QuotaExhausted),
        (429, "You exceeded your current quota", {"retry-after": "1"}, QuotaExhausted),
        (429, "The limit is 50 a second and 9,000 per day", {"retry-after": "1"}, 1),
        (402, "Too much in flight", {"retry-after": "2"}, 2),
        (429, "You exceeded your current quota. Please retry in 45.5s. RESOURCE_EXHAUSTED", {}, 45.5),
        (429, "Please try again in 20ms.", {}, 0.02),
        (429, "", {"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        (429, "", {"retry-after": "0.5"}, 0.5),
        (429, "", {"retry-after": lambda: formatdate(time.time() + 300, usegmt=True)}, 300),
        (429, "", {"retry-after": "nan"}, None),
        (429, "Request too large for this model on tokens per min", {}, RefusedContent),
        (400, 'Cannot serve: insufficient credits, "code": "insufficient_quota"', {}, RefusedContent),
    ],
)
def test_what_an_error_means(status, message, headers, meaning):
    request = httpx.Request("POST", "http://judge", json={"quoted": message.partition("Cannot serve:")[2]})
    headers = {name: value() if callable(value) else value for name, value in headers.items()}
    response = httpx.Response(status, headers=headers, json={"error": {"message": message}}, request=request)
    error = complaint("judge", response, status)
    if isinstance(meaning, type):
        assert type(error) is meaning
    else:
        assert (type(error), error.wait) == (RateLimited, meaning and pytest.approx(meaning, rel=0.01))


@pytest.mark.parametrize(
    ("message", "overflow"),
    [
        ("The maximum prompt length is 4096, and this request has 9000 tokens", True),
        ("Range of input length should be [1, 4096]", True),
        ("The request exceeded model token limit: 4096", True),
        ("Prompt exceeds max length", True),
        ("The input was flagged", False),
    ],
)
def test_a_prompt_that_is_too_long_is_known_in_many_wordings(message, overflow):
    response = httpx.Response(400, json={"error": {"message": message}})
    assert complaint("judge", response, 400).overflow is overflow
