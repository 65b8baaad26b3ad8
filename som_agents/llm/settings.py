"""The settings of one model: what a `[models.NAME]` table holds."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"

Price = Annotated[float, Field(ge=0)]


class ModelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    model: Annotated[str, Field(min_length=1)]
    label: str | None = None
    """What tables call the model."""
    base_url: str | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = 0.7
    top_p: Annotated[float, Field(gt=0, le=1)] | None = 0.9
    """Either may be None, or `false` in TOML, which leaves it to the provider."""
    max_tokens: Annotated[int, Field(ge=1)] = 1024
    timeout: Annotated[float, Field(gt=0)] = 120
    requests_per_minute: Annotated[float, Field(gt=0)] | None = None
    input_price: Price | None = None
    """Dollars for a million tokens, for a model whose price is not known."""
    output_price: Price | None = None
    options: dict[str, Any] = {}
    """Further arguments for the model's LangChain class."""

    @model_validator(mode="before")
    @classmethod
    def _dtype_in_name(cls, table: Any) -> Any:
        """`local:ID,dtype=int8` serves where only a name can be given."""
        name = table.get("model") if isinstance(table, dict) else None
        if not (isinstance(name, str) and ",dtype=" in name and isinstance(options := table.get("options", {}), dict)):
            return table
        name, _, dtype = name.rpartition(",dtype=")
        if not name.startswith("local:"):
            raise ValueError("only a local: model takes a dtype")
        if "=" in dtype:
            raise ValueError("a model's name takes no option but dtype: put the others in its table's options")
        if options.get("dtype", dtype) != dtype:
            raise ValueError(f"the model's name gives the dtype {dtype}, and its options give {options['dtype']}")
        return {**table, "model": name, "options": {**options, "dtype": dtype}}

    @field_validator("temperature", "top_p", mode="before")
    @classmethod
    def _false_unsets(cls, value: Any) -> Any:
        return None if value is False else value

    @field_validator("base_url")
    @classmethod
    def _is_a_plain_address(cls, url: str | None) -> str | None:
        parts = urlsplit(url or "")
        if url is not None and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0):
            raise ValueError("it must look like http://localhost:8080/v1")
        if parts.username or parts.query:
            raise ValueError("it may hold no password or query: name the key's variable in api_key_env")
        return url

    @field_validator("options")
    @classmethod
    def _holds_no_key(cls, options: dict[str, Any]) -> dict[str, Any]:
        for name in options:
            if name.lower().endswith(("key", "secret", "password", "_token", "headers")):
                raise ValueError(f"{name} would be stored with the run: name the key's variable in api_key_env")
        return options

    @model_validator(mode="after")
    def _is_consistent(self) -> "ModelSettings":
        if self.is_local and self.base_url:
            raise ValueError("a local: model runs in this process, so it takes no base URL")
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("give both input_price and output_price")
        return self

    @property
    def is_local(self) -> bool:
        return self.model.startswith("local:")

    def identity(self) -> dict[str, Any]:
        """The settings that decide what the model answers. The others may change when a run resumes."""
        return self.model_dump(include={"model", "temperature", "top_p", "max_tokens", "options"})
