"""`sparkrel similar` for spark-submit."""

import sys

from sparkrel.cli import main

if __name__ == "__main__":
    main(["similar", *sys.argv[1:]])
