"""What a map on Dask returns: Dask's own Series or DataFrame, which also has the findings."""

from __future__ import annotations

from typing import Any

import dask.dataframe
from dask.dataframe.dispatch import concat

from ...core.findings import Finding
from ...views.findings import emit
from ..outputs.results import with_findings
from .inbox import Inbox


class _WithFindings:
    expr: Any

    def __init__(self, delivered: Any, finished: Any, inbox: Inbox) -> None:
        """`finished` has each partition of `delivered` together with its summary."""
        super().__init__(delivered.expr)  # type: ignore[call-arg]
        self._original = delivered.expr
        self._finished = finished
        self._inbox = inbox

    @property
    def findings(self) -> list[Finding]:
        """Of the latest computation that used this map, summed over its partitions."""
        return self._inbox.findings

    def compute(self, **options: Any) -> Any:
        """The result that pandas would have given, with its `attrs["findings"]`."""
        if self.expr is not self._original:  # it was changed in place, as by setting a column
            return with_findings(super().compute(**options), self.findings)  # type: ignore[misc]
        partitions = list(self._finished.compute(**options))
        findings = self._inbox.record([partition.summary for partition in partitions])
        emit(findings)
        results = [partition.result for partition in partitions]
        filled = [result for result in results if len(result)]  # an empty one's index may be of another type
        return with_findings(concat(filled or results[:1], uniform=True), findings)


class Series(_WithFindings, dask.dataframe.Series):
    pass


class DataFrame(_WithFindings, dask.dataframe.DataFrame):
    pass
