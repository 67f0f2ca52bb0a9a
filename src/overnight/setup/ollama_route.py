"""Say before training how its result will reach Ollama, where `export --gguf` will not take it."""

from pathlib import Path

from overnight.data.sources import hub
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.models.gguf_support import check_config, check_tokenizer
from overnight.reporter import Reporter
from overnight.run import Run, read_record


def tell_route_to_ollama(base: str, tokenizer: Tokenizer, reporter: Reporter) -> None:
    """`base` is the absolute path of a `transformers` model or of a run of one, or a name on the Hub."""
    if (folder := Path(base)).is_absolute():
        file: Path | None = (
            Run.open(folder).current.base_path if Run.is_run(folder) else folder
        ) / "config.json"
    else:
        file = hub.model_file(base, "config.json")
    assert file
    try:
        check_config(read_record(file, dict))
        check_tokenizer(tokenizer)
    except OvernightError as error:
        reporter.info(f"The result will not go straight into Ollama: {error.cause} {error.remedy}")
