"""Bottom-up evidence, O_bu of WSOD²: image + boxes -> [0, 1]. Cues by Alexe et al. (2010)."""
