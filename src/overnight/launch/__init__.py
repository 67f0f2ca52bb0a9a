"""Run a command elsewhere. Nothing here knows what training is."""

# When the command began, in seconds since the epoch: a time budget runs from then in every process.
STARTED_VARIABLE = "OVERNIGHT_STARTED"
