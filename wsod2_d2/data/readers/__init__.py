"""One reader a format. Each lists what its source says, and leaves the tidying to `assemble`."""
