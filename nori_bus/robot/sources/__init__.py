"""Where actions come from: a policy, or a move to a pose."""
