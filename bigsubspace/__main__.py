"""The program: ``bigsubspace``, or ``python -m bigsubspace``."""

import atexit
import gc

from bigsubspace.cli import main


def run() -> None:
    """Run a command, in a process that is ours alone."""
    # Searching every imported object for garbage, as they load and again at exit, would take a
    # third of a short job's time.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)
    main()


if __name__ == "__main__":
    run()
