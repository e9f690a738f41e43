"""Which judge to run, and how."""

from typing import Literal

from pydantic import BaseModel, Field, PositiveInt, SecretStr


class JudgeConfig(BaseModel):
    """Each field is also an option of `rcrl serve`, with its description as the help, and a variable `RCRL_<NAME>`."""

    model: str | None = Field(None, description="A Hugging Face name or a folder. The default suits the device.")
    engine: Literal["local", "vllm", "openai"] = Field("local", description="What runs the judge.")
    engine_url: str | None = Field(None, description="The engine's server, or several separated by commas.")
    engine_key: SecretStr | None = Field(None, description="The API key of the engine's server.")
    engine_timeout: float = Field(600, gt=0, description="Seconds without an answer before the engine counts as hung.")
    device: str = Field("auto", description="cpu, cuda or cuda:N.")
    dtype: Literal["auto", "bfloat16", "float16", "float32", "int8"] = Field(
        "auto", description="auto picks the fastest that keeps the verdicts."
    )
    depth: Literal["auto", "full"] | PositiveInt = Field(
        "auto", description="How many layers read the rollouts: auto, full or a number. auto measures it."
    )
    memory_gb: float | None = Field(None, gt=0, description="The cap on working memory, beyond the weights.")
    reason_first: bool = Field(False, description="Let an openai judge reason before its verdict.")
    reason_tokens: int = Field(2048, gt=0, description="The most tokens that it may reason or think for.")
    engine_concurrency: int = Field(64, gt=0, description="The most requests in flight to each engine server.")
    tokenizer: str | None = Field(None, description="The tokenizer for a vLLM server whose model is not found here.")
    vllm_python: str | None = Field(None, description="The interpreter to start vLLM with, if not this one.")
    vllm_args: str = Field("", description="More arguments for the vLLM that is started, as on its command line.")

    @property
    def engine_urls(self) -> list[str]:
        """Never empty: an engine with no URL counts as one server."""
        return (self.engine_url or "").strip(", ").split(",")
