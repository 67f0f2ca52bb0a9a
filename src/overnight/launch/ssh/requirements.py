"""What a host must install: our dependencies, at the versions that are installed here."""

from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from overnight.config import Settings


def requirements(settings: Settings) -> list[str]:
    """List our own dependencies, with the extras that these settings use. The host evaluates their markers."""
    used = [*settings.training.loggers, *(["hf"] if settings.base else [])]
    used += ["documents"] if settings.data.extract else []
    wanted = []
    for line in metadata.requires("overnight") or []:
        requirement = Requirement(line)
        if requirement.marker and "extra" in str(requirement.marker):
            if not any(requirement.marker.evaluate({"extra": extra}) for extra in used):
                continue
            requirement.marker = None
        wanted.append(str(requirement))
    return wanted


def installed_versions(wanted: list[str]) -> dict[str, str]:
    """Return this machine's versions of these requirements and of all that they need in turn.

    What only torch needs, such as triton and the CUDA libraries, is left to the host's own torch.
    """
    versions, seen = {}, set()
    waiting = [Requirement(line) for line in wanted]
    while waiting:
        requirement = waiting.pop()
        name = str(canonicalize_name(requirement.name))
        if (key := (name, frozenset(requirement.extras))) in seen:
            continue
        seen.add(key)
        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue
        versions[name] = Version(distribution.version).public  # A build such as `+cpu` is this machine's.
        if name != "torch":
            waiting += _dependencies(distribution, requirement.extras)
    return dict(sorted(versions.items()))


def _dependencies(distribution: metadata.Distribution, extras: set[str]) -> Iterator[Requirement]:
    for requirement in map(Requirement, distribution.requires or []):
        marker = requirement.marker
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in {"", *extras}):
            yield requirement
