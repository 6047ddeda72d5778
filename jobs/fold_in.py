"""`sparkrel fold-in` for spark-submit."""

import sys

from sparkrel.cli import main

if __name__ == "__main__":
    main(["fold-in", *sys.argv[1:]])
