"""What each command does. `cli/` parses the arguments, and prints."""
