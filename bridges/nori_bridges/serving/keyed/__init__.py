"""Observations that are maps of named arrays, as openpi's and GR00T's are, and how they reach a policy.

`key_map` decides which key feeds what, `groups` cuts vectors into named parts, `values` reads the arrays,
`history` dates their steps, `inputs` arranges them, and `policy` makes the calls.
"""
