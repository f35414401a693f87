"""One profile of every program that runs inside a `with` block."""

from typing import Self

from ._calls import Session
from ._errors import USAGE, Error, refusal
from ._library import Handle, c, check, encode
from ._options import StrPath
from ._report import Report


class Profile:
    """Gathers the runs of all threads, from any front door, and lays them end to end.

    Without `values`, each run is only an estimate, and its outputs cannot be read. `trace` and
    `report` name the trace and the HTML page to write when the block ends.
    """

    def __init__(
        self,
        *,
        values: bool = True,
        trace: StrPath | None = None,
        report: StrPath | None = None,
        trace_window: tuple[float | None, float | None] | None = None,
        trace_limit: int | None = None,
    ) -> None:
        self._values, self._files = values, (trace, report)
        self._session = Session({"trace_window": trace_window, "trace_limit": trace_limit})
        self._handle: Handle | None = None

    def __enter__(self) -> Self:
        if self._handle:
            raise refusal(USAGE, "a profile is for one `with` block; make another")
        handle = Handle(c.tonga_profile_destroy)
        check(c.tonga_profile_start(self._session.handle, not self._values, handle.out))
        self._handle = handle
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        c.tonga_profile_stop(self._handle)
        if kind is None and any(self._files):
            self.save(trace=self._files[0], report=self._files[1])

    @property
    def report(self) -> Report:
        """The sum of the runs so far."""
        return self._report(None)

    @property
    def programs(self) -> dict[str, Report]:
        """The same for the programs of each name, the costliest first."""
        return {row["name"]: self._report(row["name"]) for row in self.report.json["programs"]}

    def save(
        self,
        *,
        trace: StrPath | None = None,
        report: StrPath | None = None,
        baseline: StrPath | Report | None = None,
    ) -> None:
        """Writes a trace for Perfetto, an HTML page, or both. The page can show a `baseline`."""
        handle = self._started()
        Session({"trace": trace, "report": report, "baseline": baseline}).call(
            lambda given: c.tonga_profile_report(handle, given, None, None), Error
        )

    def _started(self) -> Handle:
        if not self._handle:
            raise refusal(USAGE, "the profile has not begun; use `with tonga.profile() as p:`")
        return self._handle

    def _report(self, name: str | None) -> Report:
        report, program = Handle(c.tonga_report_destroy), None if name is None else encode(name)
        check(c.tonga_profile_report(self._started(), None, program, report.out))
        return Report.read(report)


profile = Profile
