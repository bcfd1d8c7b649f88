"""`nori-bus import`. `bag` and `storage` read, `survey` is the first pass, and `converting` the second."""
