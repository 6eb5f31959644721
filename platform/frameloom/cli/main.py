"""The `frameloom` command: picks a subcommand's module, and turns its errors into exit codes."""

import importlib
import logging
import sys

from .. import __version__, uses
from ..errors import RunError, UserError, one_line, suggest

COMMANDS = {
    "shard": "Turn a folder, file or bucket of videos into a dataset",
    "data": "Show or verify a dataset",
    "presets": "List the presets, with the data they need and their cost",
    "train": "Train a preset and register the model",
    "sweep": "Search a preset's loss weights and register the best model",
    "evaluate": "Score models on held-out clips, beside trivial baselines",
    "generate": "Make a clip that passes through the given pictures",
    "interpolate": "Raise a video's frame rate, or slow it down",
    "animate": "Move a still picture like a driving video",
    "view": "See a picture or a video from other viewpoints, or at other moments",
    "models": "List the registry's models, or trace one to its run and data",
    "promote": "Make a version the champion, unless the champion is better",
    "export": "Write a model as a folder that loads without MLflow",
    "serve": "Answer HTTP requests with a model: files in, video out",
    "doctor": "Check every node's versions, GPUs, storage and MLflow",
    "bench": "Measure how many CPU cores a trainer needs to keep it fed",
    "demo": "Shard, train and show results, on sample footage or your own",
}


class _Stderr(logging.Handler):
    """Looks stderr up for every line, because a progress bar swaps it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _tell(prefix + record.getMessage())


def _tell(message: str) -> None:
    print(one_line(message), file=sys.stderr, flush=True)


def main(argv: list[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        rows = "\n".join(f"  {name:<13}{summary}" for name, summary in COMMANDS.items())
        print(f"usage: frameloom COMMAND [--help] ...\n\n{rows}")
        return 0
    if command == "--version":
        print(__version__)
        return 0

    log = logging.getLogger("frameloom")
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    try:
        if command not in COMMANDS:
            raise UserError(f"There is no command {command}. {suggest(command, COMMANDS)}")
        if command in uses.COMMANDS:
            importlib.import_module(".use", __package__).main(command, rest)
        else:
            importlib.import_module(f".{command}", __package__).main(rest)
    except (UserError, RunError) as error:
        _tell(f"error: {error}")
        return 2 if isinstance(error, UserError) else 1
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return 1
    except OSError as error:  # such as a full disk
        _tell(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        _tell("Interrupted.")
        return 1
    return 0
