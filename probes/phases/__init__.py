"""Recording a Python program's marked calls, and replaying them. All of it runs in that program."""
