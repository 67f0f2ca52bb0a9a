"""The report is one self-contained page for one run or several. Nothing here loads torch."""

from overnight.report.page import Report, RunPage, write_report

__all__ = ["Report", "RunPage", "write_report"]
