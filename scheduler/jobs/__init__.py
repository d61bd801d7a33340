"""Running users' commands: one in the foreground, a batch of them, or detached."""
