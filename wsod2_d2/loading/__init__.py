"""Records -> samples for the model."""
