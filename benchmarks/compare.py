"""Runs `maniploco compare` with this script's arguments."""

import sys

from maniploco_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
