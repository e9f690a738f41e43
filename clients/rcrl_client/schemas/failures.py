"""How a failure looks on the wire."""

from .base import Output

STATUS = {
    "unauthorized": 401,
    "judge_quota_exhausted": 402,
    "forbidden": 403,
    "not_found": 404,
    "run_not_found": 404,
    "method_not_allowed": 405,
    "upload_timeout": 408,
    "run_changed": 409,
    "run_state_lost": 409,
    "run_exists": 409,
    "run_taken": 409,
    "id_conflict": 409,
    "body_too_large": 413,
    "invalid_request": 422,
    "step_required": 422,
    "rollout_too_long": 422,
    "judge_refused": 422,
    "overloaded": 429,
    "disconnected": 499,
    "internal_error": 500,
    "judge_unavailable": 503,
    "store_unavailable": 503,
    "run_reset": 503,
}


class Problem(Output):
    code: str
    message: str


class Failure(Output):
    error: Problem
