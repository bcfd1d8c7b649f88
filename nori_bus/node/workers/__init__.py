"""Where a model runs: on threads of the node, or in a process of its own."""
