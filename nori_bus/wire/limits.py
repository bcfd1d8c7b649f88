"""Limits on one message. docs/security.md lists them beside the node's own."""

MAX_HEADER_BYTES = 2**20
MAX_FRAME_BYTES = 2**26  # a raw 4K frame is 25 MB
MAX_MESSAGE_BYTES = 2**28
MAX_IMAGES = 128  # cameras times history steps
MAX_IMAGE_PIXELS = 2**24
MAX_MESSAGE_PIXELS = 2**27
MAX_NESTING = 32
MAX_ITEMS = 2**16  # in one list or map
MAX_ARRAY_DIMENSIONS = 8
MAX_STATE_WIDTH = 2**16
MAX_INSTRUCTION_CHARS = 2**16
MAX_NAME_CHARS = 128
MAX_TIMEOUT_S = 3600.0
MAX_PATTERNS = 64
MAX_WINDOW_BYTES = 2**26
MAX_CALLS_AT_ONCE = 128  # of one client
MAX_ROBOTS = 1024
MAX_STANDING_STOPS = 8  # of one robot; more become one
MAX_ENDED_STOPS = 64  # a stop that has dropped out of these may come back, and need another resume
MAX_WARNINGS = 16  # in a robot's report
