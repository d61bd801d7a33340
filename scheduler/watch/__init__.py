"""Watching nodes unattended: what to sample when, and whom to tell."""
