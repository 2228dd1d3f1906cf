"""Bottom-up evidence, O_bu of WSOD²: image + boxes -> [0, 1]. The cues are Alexe et al.'s (2010)."""
