"""Run a command elsewhere. Nothing here knows what training is."""

# When the command began, in seconds since the epoch: a time budget runs from then in every process.
STARTED_VARIABLE = "OVERNIGHT_STARTED"
# Set in a job that shares the run's folder: `resume` then trains, wherever the folder says that the run is.
IN_PLACE_VARIABLE = "OVERNIGHT_IN_PLACE"
