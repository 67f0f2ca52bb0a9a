"""What the name of a column or a speaker means, whatever its letter case and separators."""

import re
from functools import lru_cache
from typing import Any

ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "function_call", "function_response", "observation"), "tool"),
}
# These may be people's names too, so --assistant goes before them.
_OTHER_ROLES = {
    "user": "customer|client|visitor|question|prompt|usr|usu[aá]rio|utilisateur|(be)?nutzer|kunde|utente|cliente"
    "|gebruiker|пользователь|用户|ユーザー|사용자",
    "assistant": "agent|support|chatbot|llm|claude|gemini|answer|response|ass?istente?|agente|ассистент|助手"
    "|アシスタント|어시스턴트",
    "tool": "ipython|tool_?(call|response|result)",
}
_REPLY = "(response|answer|output|completion|reply|text|messages?|conversations?)"
# The first that matches holds. Names are matched without their spaces, hyphens, underscores and last colon.
_MEANINGS = {
    "messages": "(chat)?messages|conversations?|dialog(ue)?s?|turns|utterances|chat|contents",
    "history": "(chat|conversation|message)?history",
    "system": "system(prompt|message|instructions?)?",
    "question": "instruction|prompt|questions?|query|problem|human|q|(question|prompt|query)text"
    "|(user|human|customer)(message|input|query|question|prompt|text)",
    "foreign question": "fragen?|preguntas?|perguntas?|domand[ae]|vraag|pytanie|soru|вопрос|问题|問題|質問|질문",
    "foreign answer": "antwort(en)?|r[ée]ponses?|res(puesta|posta)s?|rispost[ae]|antwoord|odpowiedź|cevap|ответ"
    "|回答|答案|답변",
    "input": "inputs?|inputtext",
    "context": "context",
    "answer": "outputs?|response|completion|answers?|reply|solution|assistant|a|(answer|response|output)text"
    "|(assistant|bot|ai|agent|model)(message|response|reply|answer|output|text)",
    "chosen": f"{_REPLY}?(chosen|preferred|accepted|winning|good|better){_REPLY}?|positive{_REPLY}",
    "rejected": f"{_REPLY}?(rejected|(non|not|dis|un)preferred|losing|bad|worse){_REPLY}?|negative{_REPLY}",
    "reasoning": "(reasoning|thinking)(content|text|trace)?|thoughts?|think|(complex)?cot|chainofthought",
    "text": "text|content|body|value|parts|message|msg|utterance",
    # These may hold the words of one side, or only say who it is.
    "asker": "user|customer|client|request",
    "answerer": "bot|chatbot|gpt|chatgpt|ai|agent|targets?",
    "speaker": "role|from|who|(speaker|sender|author)(name|role|type)?|username|participant",
    "by user": "(is|from|iscreatedby)(user|human)",
    "metadata": "meta(data)?|info|extra",
    "learn": "(is|should|do|use(for|in)?|compute|has)?"
    "(weights?|(train|learn)(ing|able|on)?|loss(weight|mask|scale)?s?)",
    "verdict": "(is)?(label|ktotag|desirable|correct|good|approved|thumbsup)",
    "skip": "(is)?(mask(ed)?|ignored?|skip|excluded?|noloss|notrain)",
    "group": "(conv(o|ersation)?|chat|thread|session|dialog(ue)?|ticket|channel)(id|uuid|no|number|idx|index)?",
    "order": "(turn|message|utterance)?(index|idx|order|position|seq(uence)?|number|no)|turn(id)?|step",
    "time": "date(time)?|time(stamp)?(ms)?|ts|(created?|sent)(at|time)?",
    "parent": "parent(message)?(id|uuid)?",
    "label": r"\w*(title|name|author|from)|subject|headline|topic|category|source|tags|keywords|licen[cs]e|tools"
    "|functions|model|lang(uage)?",
}
_TRUTH = {
    **dict.fromkeys(("true", "yes", "1", "1.0", "good", "desirable", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(
        ("false", "no", "0", "0.0", "-1", "bad", "undesirable", "falsch", "faux", "falso"), False
    ),
}


def normalized(name: str) -> str:
    return name.strip().casefold()


@lru_cache(4096)
def meaning_of(name: str) -> str:
    """Return the key in `_MEANINGS`, or an empty string."""
    bare = re.sub(r"[\s_-]|:\s*$", "", name[:60].casefold())
    return next((meaning for meaning, pattern in _MEANINGS.items() if re.fullmatch(pattern, bare)), "")


def role_of(speaker: Any) -> str | None:
    """Return user, assistant, system or tool, or None if the speaker is none of them."""
    if isinstance(speaker, dict):
        speaker = speaker.get("role")
    if not isinstance(speaker, str) or len(speaker) > 30:
        return None
    return ROLES.get(speaker) or _other_role(speaker)


@lru_cache(4096)
def _other_role(speaker: str) -> str | None:
    name = normalized(speaker).removesuffix(":")
    found = (role for role, pattern in _OTHER_ROLES.items() if re.fullmatch(pattern, name))
    return ROLES.get(name) or next(found, None)


def truth_of(value: Any) -> bool | None:
    """Read a flag as JSON, pandas or a spreadsheet spells it. Any other value gives None."""
    return _TRUTH.get(normalized(str(value))) if isinstance(value, str | int | float) else None
