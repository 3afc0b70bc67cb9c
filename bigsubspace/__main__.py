"""``python -m bigsubspace``."""

from bigsubspace.cli import main

if __name__ == "__main__":
    main()
