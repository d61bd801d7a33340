"""Arrays in, verdicts out. Importing this package loads numpy and nothing heavier."""

from nodescope.analysis.changes import Change, find_changes
from nodescope.analysis.degradation import Assessment, assess
from nodescope.analysis.forecast import forecast_load
from nodescope.analysis.runtime import Check, Prediction, RuntimeModel
from nodescope.analysis.wavelets import Variability, variability

__all__ = [
    "Assessment",
    "Change",
    "Check",
    "Prediction",
    "RuntimeModel",
    "Variability",
    "assess",
    "find_changes",
    "forecast_load",
    "variability",
]
