"""Decisions and their execution."""
