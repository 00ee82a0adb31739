"""Recording which versions of the code, and which hardware, produced a run's results."""

from importlib.metadata import distributions
from platform import python_version

from ad2a import __version__
from ad2a.runs.folder import RunFolder
from ad2a.runs.records import RunInfo

LIBRARIES = ("torch", "numpy", "ray", "optuna", "nibabel", "pandas", "scikit-learn")
THEN = "; then "


def installed_versions() -> dict[str, str]:
    found = {name: next(iter(distributions(name=name)), None) for name in LIBRARIES}
    versions = {name: package.version for name, package in found.items() if package}
    return {"ad2a": __version__, "python": python_version()} | versions


class Provenance:
    """A start is recorded only once it trains, so one that finds nothing to do changes no citation."""

    def __init__(self, folder: RunFolder, hardware: str = "") -> None:
        self.folder, self.hardware = folder, hardware
        self._empty = not folder.has_trained()
        self._trained = self._reused = False

    def trains(self) -> None:
        if not self._trained:
            self._trained = True
            self._add([installed_versions()], self.hardware)

    def reuses(self, other: RunInfo) -> None:
        if not self._reused:
            self._reused = True
            self._add([other.versions, *other.later_versions], other.hardware)

    def _add(self, versions: list[dict[str, str]], hardware: str) -> None:
        info = self.folder.read_info()
        known = [] if self._empty else [info.versions, *info.later_versions]
        first, *later = known + [each for each in versions if each not in known]
        machines = [] if self._empty else info.hardware.split(THEN)
        machines = list(filter(None, dict.fromkeys(machines + hardware.split(THEN))))
        self._empty = False
        self.folder.write_info(
            info.model_copy(
                update={"versions": first, "later_versions": later, "hardware": THEN.join(machines)}
            )
        )
