"""What `pscmia.audit` and `pscmia.analyze` return."""

from html import escape
from pathlib import Path
from typing import final

from pydantic import ConfigDict, Field, SkipValidation
from rich.console import Group

from pscmia._arrays import Array
from pscmia.report import Report, summary
from pscmia.run import REPORT_HTML


@final
class AuditResult(Report):
    """The fields of `report.json`, and more. A notebook shows it as the report.

    `path` is the run folder and `html` the report's page. `scores` has each attack's score for each
    of the target's `records`.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    path: Path = Field(exclude=True)
    records: SkipValidation[Array] = Field(exclude=True, repr=False)
    scores: SkipValidation[dict[str, Array]] = Field(exclude=True, repr=False)
    html: str = Field(exclude=True, repr=False)

    def __rich__(self) -> Group:
        return summary(self, self.path / REPORT_HTML)

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 44rem; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{escape(self.html)}"></iframe>'
