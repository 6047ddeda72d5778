"""`sparkrel report` for spark-submit."""

import sys

from sparkrel.cli import main

if __name__ == "__main__":
    main(["report", *sys.argv[1:]])
