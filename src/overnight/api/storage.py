"""`list` and `clean`."""

from pathlib import Path

from overnight.api.options import command, listed
from overnight.config.requests import CleanRequest, ListRequest
from overnight.storage.cleaning import Cleaner, CleanResult, described
from overnight.storage.listing import Listing, listing
from overnight.storage.survey import Survey, existing_folders
from overnight.units import format_bytes


@command(ListRequest)
def list(request: ListRequest) -> Listing:
    """The caches in `OVERNIGHT_HOME` are always listed. Nothing is changed, and no other machine is asked."""
    return listing(Survey(existing_folders(listed(request.folders)) or [Path.cwd()]))


@command(CleanRequest)
def clean(request: CleanRequest) -> CleanResult:
    """Nothing is removed without `yes`, or a reporter that confirms."""
    cleaner, reporter = Cleaner(existing_folders(listed(request.paths))), request.reporter
    found = cleaner.preview()
    if not found.removable:
        return found
    reporter.info(described(found.removable))
    question = f"Go on, and free {format_bytes(sum(each.bytes for each in found.removable))}?"
    return cleaner.remove(found) if request.yes or reporter.confirm(question) else found
