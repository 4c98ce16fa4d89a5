"""The three stages of an audit, their settings, and the run folder that they share."""

from pscmia.pipeline._api import analyze, audit, capture, prepare
from pscmia.pipeline._cache import Cache, code_key, content_key
from pscmia.pipeline._capture import capture_emulated, drop_emulated_traces
from pscmia.pipeline._cluster import has_cluster, spread
from pscmia.pipeline._export import export
from pscmia.pipeline._folder import RunFolder, firmware_file, open_folder
from pscmia.pipeline._observations import Observations, Sides
from pscmia.pipeline._plan import Plan, load_inputs
from pscmia.pipeline._prepare import prepare_folder
from pscmia.pipeline._recording import Recording
from pscmia.pipeline._records import Rows
from pscmia.pipeline._references import References
from pscmia.pipeline._result import AuditResult
from pscmia.pipeline._settings import Settings, resolve_settings

__all__ = [
    "AuditResult",
    "Cache",
    "Observations",
    "Plan",
    "Recording",
    "References",
    "Rows",
    "RunFolder",
    "Settings",
    "Sides",
    "analyze",
    "audit",
    "capture",
    "capture_emulated",
    "code_key",
    "content_key",
    "drop_emulated_traces",
    "export",
    "firmware_file",
    "has_cluster",
    "load_inputs",
    "open_folder",
    "prepare",
    "prepare_folder",
    "resolve_settings",
    "spread",
]
