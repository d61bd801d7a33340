"""The stored measurements, facts and runs."""
