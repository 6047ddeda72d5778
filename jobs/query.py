"""`sparkrel query` for spark-submit."""

import sys

from sparkrel.cli import main

if __name__ == "__main__":
    main(["query", *sys.argv[1:]])
