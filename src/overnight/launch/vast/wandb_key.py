"""A rented machine logs to Weights & Biases with the user's key, or else offline."""

from overnight.config import Settings
from overnight.reporter import Reporter
from overnight.training.loggers.wandb import WeightsAndBiases, api_key, shared_variables


def wandb_environment(settings: Settings, reporter: Reporter) -> dict[str, str]:
    if "wandb" not in settings.training.loggers:
        return {}
    WeightsAndBiases.check()
    if key := api_key():
        if reporter.confirm(
            "Send your Weights & Biases key to the rented machine, whose owner could read it?"
        ):
            return shared_variables(settings) | {"WANDB_API_KEY": key}
        reporter.warn(
            "The machine will log offline. Upload the fetched RUN/wandb/offline-run-* with `wandb sync`."
        )
    return shared_variables(settings) | {"WANDB_MODE": "offline"}
