"""Tracing MPI jobs, after GRM and R-GMA, and naming what holds them back."""
