"""A person who takes over from the policy, through a teleoperator."""
