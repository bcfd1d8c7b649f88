"""What robots publish: kept for the policies, and passed on to subscribers."""
