"""The command line. Each command parses its flags, makes one Python call and prints the result."""

import os
import sys

from mechground.cli.commands import app
from mechground.cli.process import prepare_process
from mechground.core.errors import MechgroundError, is_out_of_memory


def main(arguments: list[str] | None = None) -> None:
    prepare_process()
    try:
        app(arguments, prog_name="mechground")
    except MechgroundError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (MemoryError, OSError, RuntimeError) as error:
        if is_out_of_memory(error):
            sys.exit("error: Out of memory. Free some, or give a smaller model, input or setting.")
        if not isinstance(error, OSError):
            raise
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(
            f"error: {where}{error.strerror or error}. Check the path, its permissions and the "
            "free space."
        )
