"""What every bridge that serves clients needs. `nori_bridges.http` shows the parts in use.

`options` has the flags, `settings` their values and the bind rule, `tokens` the secret, `gateway` the calls to the
node, `web` JSON over HTTP, `pictures` the images in it, `server` the listening socket, `fixed_contract` what clients
saw, and `running` the command's life. `keyed` is for the two protocols whose observations are maps of arrays.
"""
