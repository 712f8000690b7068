"""`python -m dsparse`, the same as the `dsparse` command."""

import sys

from dsparse.cli import main

if __name__ == "__main__":
    sys.exit(main())
