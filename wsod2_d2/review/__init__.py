"""The local page on which a user corrects a run's boxes, and trains again.

`suggestions` turns the run's detections into boxes to check, and `order` says which photos come
first. `box_file` keeps the user's work, and `retraining` runs training beside the page.
`session` ties these together, and `server` serves it and `static/` to the browser.
"""
