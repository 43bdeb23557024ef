"""The program ``fewfire``."""

import gc
import sys


def run() -> None:
    # Searching torch's many objects for garbage would add a quarter to a short command.
    gc.set_threshold(200_000)
    from fewfire.cli import main

    status = main()
    if "triton" not in sys.modules:  # It would print all that is frozen as leaked.
        gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
