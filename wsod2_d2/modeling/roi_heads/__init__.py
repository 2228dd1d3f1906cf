"""One file a method, over a shared base."""
