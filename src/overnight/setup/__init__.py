"""Turn a request into a run folder that is ready to train: its base model, its text and its config."""
