"""The command line: presents, and decides nothing."""
