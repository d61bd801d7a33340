"""Arrays in, verdicts out. Importing this package loads numpy and nothing heavier."""

from nodescope.analysis.runtime import Prediction, RuntimeModel
from nodescope.analysis.wavelets import Variability, variability

__all__ = ["Prediction", "RuntimeModel", "Variability", "variability"]
