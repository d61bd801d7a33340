"""Reading measurements from other people's files."""
