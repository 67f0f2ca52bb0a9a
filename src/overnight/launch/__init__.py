"""Run a command elsewhere. Nothing here knows what training is."""

import atexit
import gc

# When the command began, in seconds since the epoch: a time budget runs from then in every process.
STARTED_VARIABLE = "OVERNIGHT_STARTED"
# Set in a job that shares the run's folder: `resume` then trains, wherever the folder says that the run is.
IN_PLACE_VARIABLE = "OVERNIGHT_IN_PLACE"


def skip_needless_collections() -> None:
    """Stop the collector from walking all of torch's objects during imports and at exit, which takes over a second."""
    # Only full collections get rarer: young garbage may hold tensors.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
