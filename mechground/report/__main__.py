"""`python -m mechground.report` is `mechground report`."""

import sys

from mechground.cli import main

if __name__ == "__main__":
    main(["report", *sys.argv[1:]])
