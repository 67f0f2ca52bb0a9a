"""The samples of a run on conversations: greedy answers to a few validation prompts."""

from overnight.config import RunConfig
from overnight.data.cache import TokenCache
from overnight.data.conversations import Conversation, opening
from overnight.models.answering import PromptTooLong, Reply
from overnight.models.generation import Sampling
from overnight.models.loading import LoadedModel

_CANDIDATE_BYTES, _SHOWN_CHARACTERS = 20_000, 200


def sample_prompts(cache: TokenCache, config: RunConfig) -> list[Conversation]:
    """Return `training.prompt`, or else the two shortest of the first validation prompts."""
    if prompt := config.training.prompt:
        return [[{"role": "user", "content": prompt}]]
    conversations = list(cache.validation_conversations(_CANDIDATE_BYTES))
    first = cache.manifest.first_conversation
    prompts = {str(opening(each)): opening(each) for each in conversations or [first or []] if each}
    return [prompts[key] for key in sorted(prompts, key=len)[:2]]


def sample_answers(loaded: LoadedModel, prompts: list[Conversation], tokens: int, echo: bool) -> str:
    """Return the answers, with `echo` each after its prompt. An answer that has not ended trails off."""
    shown = []
    for prompt in prompts:
        try:
            reply = Reply(loaded, prompt, Sampling(tokens, temperature=0))
            answer = "".join(reply) + ("" if reply.finish_reason == "stop" else "...")
        except PromptTooLong:
            answer = "(The prompt fills the context.)"
        question = prompt[-1]["content"] if echo else ""
        question = question if len(question) <= _SHOWN_CHARACTERS else f"{question[:_SHOWN_CHARACTERS]}..."
        shown.append(f"{question}\n→ {answer}")
    return "\n\n".join(shown)
