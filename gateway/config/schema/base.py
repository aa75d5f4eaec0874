"""What every section of the file has in common."""

from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, model_validator


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize(cls, data: Any) -> Any:
        """Drop nulls, which mean the default, and put choices in lower case."""
        if not isinstance(data, dict):
            return {} if data is None else data
        normalized: dict[str, Any] = {}
        for key, value in data.items():
            if (field := cls.model_fields.get(key)) is None:
                # pydantic rejects the key and reports this as its input, so the error can suggest a name.
                normalized[key] = tuple(cls.model_fields)
            elif value is not None:
                is_choice = Literal in map(get_origin, (field.annotation, *get_args(field.annotation)))
                normalized[key] = value.lower() if is_choice and isinstance(value, str) else value
        return normalized
