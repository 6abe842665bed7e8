"""`python -m metast`."""

from metast.cli.entry import main

if __name__ == "__main__":
    main()
