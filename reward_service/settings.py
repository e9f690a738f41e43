"""The service's configuration."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from .errors import StartupError
from .judge.config import JudgeConfig


class Settings(BaseSettings, JudgeConfig):
    """Each field is a variable `RCRL_<NAME>` and, unless it is a secret, an option of `rcrl serve`."""

    model_config = SettingsConfigDict(env_prefix="RCRL_", env_ignore_empty=True, hide_input_in_errors=True)

    host: str = Field("127.0.0.1", description="Any address but loopback needs a token.")
    port: int = Field(8000, ge=1, le=65535, description="The port to listen on.")
    store: str = Field("rcrl.db", description="A SQLite file, or a redis:// URL.")
    store_password_file: Path | None = Field(None, description="Holds the password of a Redis store.")
    token: SecretStr | None = None
    token_file: Path | None = Field(None, description="Holds a token for every route. If missing, it is written.")
    skip_judge_check: bool = Field(False, description="Serve a judge even if it fails the start-up check.")
    max_queued_groups: int = Field(2048, ge=1, description="Beyond this many groups in flight, requests get 429.")
    disconnect_grace: float = Field(60, ge=0, description="Seconds that work goes on with no client waiting for it.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="info logs every request.")
    exit_with_parent: bool = Field(False, description="Stop when standard input closes.")

    progress_model: str | None = Field(None, description="A second judge, for the progress curve alone.")
    progress_engine: Literal["local", "vllm", "openai"] = Field("local", description="What runs the second judge.")
    progress_engine_url: str | None = Field(None, description="The second judge's server.")
    progress_engine_key: SecretStr | None = None
    progress_reason_first: bool = Field(False, description="Let an openai second judge reason before its verdict.")

    def progress_judge(self) -> JudgeConfig | None:
        """It shares the device and limits of the first judge, but never its server or key."""
        own = {name.removeprefix("progress_"): value for name, value in self if name.startswith("progress_")}
        if not (own["model"] or own["engine_url"]):
            return None
        shared = self.model_dump(include={"device", "dtype", "depth", "memory_gb", "engine_timeout"})
        if isinstance(self.depth, int):  # a number of layers suits one model only
            del shared["depth"]
        if self.dtype == "int8" and own["engine"] != "local":
            del shared["dtype"]
        return JudgeConfig(**shared, **own)

    def read_token(self) -> str | None:
        if self.token:
            token = self.token.get_secret_value().strip()
        elif self.token_file:
            token = self.token_file.read_text("utf-8-sig").strip()
        else:
            return None
        if not (token and token.isascii() and token.isprintable()):
            raise StartupError("the token must be printable ASCII, and not blank")
        return token
