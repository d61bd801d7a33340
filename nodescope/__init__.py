"""Measure the nodes of a mixed, shared cluster over SSH, and run on the best one.

The public Python interface is `nodescope.analysis`. Every other module is internal.
"""

__version__ = "0.1.0"
