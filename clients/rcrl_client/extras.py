"""Tell a user which extra a command needs."""

from importlib.util import find_spec

_MODULES = {
    "server": ("typer", "rich", "fastapi", "uvicorn", "pydantic_settings", "structlog", "prometheus_client", "numpy"),
    "local": ("torch", "transformers"),
    "vllm": ("transformers", "jinja2"),
    "train": ("typer", "trl", "peft", "datasets", "matplotlib"),
}


def require_extra(extra: str, command: str, error: type[BaseException] = SystemExit) -> None:
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        pins = " --constraint constraints-vllm.txt" if extra == "vllm" else ""
        raise error(
            f"{command} needs the `{extra}` extra ({missing[0]} is missing). "
            f"In a clone of rcrl, run: pip install{pins} '.[{extra}]'"
        )
