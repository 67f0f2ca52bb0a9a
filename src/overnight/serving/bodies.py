"""The bodies of OpenAI's two requests, checked."""

import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from overnight.models.generation import Sampling
from overnight.serving.refusal import Refusal

MAX_TOKENS = 4096
MAX_CHOICES = 256

# These would change the answer, and are not built. Each is taken only at the values that ask for nothing.
_NEUTRAL: dict[str, list[Any]] = {
    "logit_bias": [{}],
    "best_of": [1],
    "suffix": [""],
    "logprobs": [False],
    "top_logprobs": [0],
    "response_format": [{"type": "text"}],
    "tool_choice": ["auto", "none"],
}


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Body(BaseModel):
    """A field that is null counts as absent."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, strict=True)

    model: str = ""
    max_tokens: int | None = Field(None, ge=-1)  # To llama.cpp's clients, -1 is no limit.
    max_completion_tokens: int | None = Field(None, ge=-1)
    temperature: float = Field(Sampling.temperature, ge=0)
    top_p: float = Field(Sampling.top_p, ge=0, le=1)
    top_k: int = Field(0, ge=-1)  # Clients of other servers send 0 or -1 for all tokens.
    min_p: float = Field(Sampling.min_p, ge=0, le=1)
    repetition_penalty: float | None = Field(None, ge=0.1, le=10)
    repeat_penalty: float | None = Field(None, ge=0.1, le=10)  # This is llama.cpp's name for it.
    frequency_penalty: float = Field(Sampling.frequency_penalty, ge=-2, le=2)
    presence_penalty: float = Field(Sampling.presence_penalty, ge=-2, le=2)
    seed: int = -1  # To llama.cpp's clients, -1 is a new seed each time.
    stop: list[Annotated[str, Field(max_length=256)]] = Field([], max_length=16)
    n: int = Field(1, ge=1, le=16)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @field_validator("stop", mode="before")
    @classmethod
    def _stop_strings(cls, stop: Any) -> Any:
        return [each for each in (stop if isinstance(stop, list) else [stop]) if each != ""]

    @classmethod
    def read(cls, raw: bytes) -> Self:
        try:
            fields = json.loads(raw)
        except (ValueError, RecursionError) as error:
            raise Refusal(400, "invalid_json", f"The body is not JSON: {error}") from None
        if not isinstance(fields, dict):
            raise Refusal(400, "invalid_json", "The body is not a JSON object.")
        try:
            body = cls.model_validate({name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            name = str(first["loc"][0]) if first["loc"] else None
            raise Refusal(400, "invalid_value", f"`{name or 'body'}`: {first['msg']}.", name) from None
        for name, value in (body.model_extra or {}).items():
            if name in _NEUTRAL and value not in _NEUTRAL[name]:
                raise Refusal(
                    400, "unsupported_value", f"`{name}` is not supported here. Leave it out.", name
                )
        return body

    @property
    def unread(self) -> set[str]:
        return set(self.model_extra or ()) - set(_NEUTRAL)

    def sampling(self, usual_tokens: int) -> Sampling:
        tokens = next(
            each for each in (self.max_completion_tokens, self.max_tokens, usual_tokens) if each is not None
        )
        return Sampling(
            MAX_TOKENS if tokens < 0 else min(tokens, MAX_TOKENS),
            self.temperature if self.top_p else 0,
            self.top_k if self.top_k > 0 else None,
            self.top_p or 1,
            None if self.seed == -1 else self.seed % 2**63,
            self.min_p,
            self.repetition_penalty or self.repeat_penalty or 1,
            self.frequency_penalty,
            self.presence_penalty,
        )


class ChatBody(Body):
    messages: list[Any]
    chat_template_kwargs: dict[str, Any] = {}

    @field_validator("chat_template_kwargs")
    @classmethod
    def _unquoted_switch(cls, variables: dict[str, Any]) -> dict[str, Any]:
        if isinstance(variables.get("enable_thinking"), str):  # To a template, "false" is true.
            raise ValueError("give enable_thinking as true or false, without quotes")
        return variables


class CompletionBody(Body):
    prompt: Any
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=20)
    truncate_prompt_tokens: int | None = Field(None, ge=1)  # As in vLLM, it keeps the prompt's end.

    def prompts(self, vocab_size: int) -> list[str | list[int]]:
        """`prompt` is a text, a list of ids, or a list of several of those."""
        is_batch = isinstance(self.prompt, list) and self.prompt and isinstance(self.prompt[0], str | list)
        prompts = self.prompt if is_batch else [self.prompt]
        if len(prompts) * self.n > MAX_CHOICES:
            message = f"A request may ask for at most {MAX_CHOICES} completions. Send smaller batches."
            raise Refusal(400, "invalid_value", message, "prompt")
        for prompt in prompts:
            are_ids = isinstance(prompt, list) and all(
                type(each) is int and 0 <= each < vocab_size for each in prompt
            )
            if not (isinstance(prompt, str) or (prompt and are_ids)):
                message = (
                    f"`prompt` must be text, or token ids from 0 to {vocab_size - 1}, or a list of those."
                )
                raise Refusal(400, "invalid_value", message, "prompt")
        return prompts
