"""The only code that reads true boxes."""
