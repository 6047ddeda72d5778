"""`sparkrel taxonomy` for spark-submit."""

import sys

from sparkrel.cli import main

if __name__ == "__main__":
    main(["taxonomy", *sys.argv[1:]])
