"""`python -m metast`."""

from metast.cli import main

if __name__ == "__main__":
    main()
