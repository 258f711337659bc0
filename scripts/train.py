"""The same as `dynuq train`."""

import sys

from dynuq.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
