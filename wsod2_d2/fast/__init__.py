"""The default recipe: small heads over the patch tokens of a frozen, self-supervised backbone.

`heat_head` learns class heat maps from the tags. `pseudo_boxes` cuts them into boxes, with
`thresholds`, `components` and `splitting`. `detector_head` trains `network` on those boxes, with
`augmentation` and `losses`.

Shapes: N photos, H x W patches of D channels, C classes, R boxes. Class C is the background.
"""
