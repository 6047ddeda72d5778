"""`sparkrel resolve` for spark-submit."""

import sys

from sparkrel.cli import main

if __name__ == "__main__":
    main(["resolve", *sys.argv[1:]])
