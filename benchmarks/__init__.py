"""Benchmarks, each beside its peers in one run. docs/performance.md has the method and the figures.

A node tunes glibc's allocator to keep freed frames. So that this favours nobody, `python -m benchmarks...` starts
itself again with the same tuning in its environment, which every peer, client and server then inherits.
"""

import os
import sys

ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**24), "MALLOC_TRIM_THRESHOLD_": str(2**25)}

_is_starting = sys.argv[0] == "-m"  # as it is only while Python looks for the module to run
if _is_starting and sys.platform == "linux" and not ALLOCATOR.items() <= os.environ.items():
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | ALLOCATOR)
