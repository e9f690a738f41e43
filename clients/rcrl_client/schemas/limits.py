"""Limits on a request, which the client also needs in order to size its batches."""

MAX_BODY_BYTES = 16 * 2**20
MAX_NESTING = 32
MAX_JSON_VALUES = 500_000
MAX_ROLLOUTS = 128
MAX_CRITERIA = 256
MAX_CRITERION_CHARS = 4000
MAX_GROUPS = 1024
MAX_MESSAGES = 1024
MAX_STEP = 10**9
