"""Photos and tags: the readers, and the cache of all that is derived from a photo."""
