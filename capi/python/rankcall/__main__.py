"""`python -m rankcall`, which is the same as the `rankcall` that pip installs."""

import sys

from ._command import main

if __name__ == "__main__":
    sys.exit(main())
