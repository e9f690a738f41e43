"""Groups, and settings of the fake model server, for the tests of hosted judges."""

CRITERIA = ["is bold", "is kind", "is brief", "is true", "is new"]
GROUP = {"completions": [f"private {'good ' * count}" for count in range(5)], "criteria": CRITERIA}
VERDICTS = 5 * 4 * len(CRITERIA)
SMALL = {"completions": ["plain", "good"], "criteria": CRITERIA[:1]}
ORDERED = [0, 0.25, 0.5, 0.75, 1]


def says(content, **fields):
    return {"fault": "reply", "choice": {"message": {"content": content}} | fields}


def fails(status, headers=None, **error):
    return {"fault": "error", "error": (status, {"error": error}, headers or {})}
