"""The paper's tables and figures, as grids of audits."""

from pscmia.studies._run import StudyResult as StudyResult, study as study
