"""`nori-bus report`: a recording as one page, for finding out what happened."""
