"""The `frameloom` command: picks a subcommand's module, and turns its errors into exit codes."""

import importlib
import logging
import sys

from .. import __version__
from ..errors import RunError, UserError, one_line, suggest

COMMANDS = {
    "shard": "Turn a folder, file or bucket of videos into a dataset",
    "data": "Show, verify or change a dataset",
    "presets": "List the presets, with the data they need and their cost",
    "train": "Train a preset and register the model",
    "sweep": "Search a preset's loss weights and register the best model",
    "runs": "List runs and sweeps with their state, or delete one",
    "evaluate": "Score models on held-out clips, beside trivial baselines",
    "import": "Register a checkpoint that a paper's own code saved",
    "models": "List the registry's models, or trace one to its run and data",
    "register": "Register a run's best or newest checkpoint as a model",
    "promote": "Make a version the champion, unless the champion is better",
    "export": "Write a model as a folder that loads without MLflow",
    "batch": "Apply a model to every video of a folder or bucket",
    "serve": "Answer HTTP requests with a model: files in, video out",
    "doctor": "Check every node's versions, GPUs, storage and MLflow",
    "bench": "Measure how many CPU cores a trainer needs to keep it fed",
    "demo": "Interpolate, stabilise and train, on sample footage or your own",
}
SHARED_MODULES = {"presets": "presets", "bench": "presets"} | dict.fromkeys(
    ("models", "register", "promote", "export"), "registry"
)
"""These commands are functions of their own name. Every other is `main` in a module of its name."""


class _Stderr(logging.Handler):
    """Looks stderr up for every line, because a progress bar swaps it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _tell(prefix + record.getMessage())


def _tell(message: str) -> None:
    print(one_line(message), file=sys.stderr, flush=True)


def _run(command: str, argv: list[str]) -> None:
    if sys.platform == "win32":
        raise UserError("Frameloom runs on Linux and macOS. On Windows, install it inside WSL 2.")
    if command in COMMANDS:
        name = "importing" if command == "import" else SHARED_MODULES.get(command, command)
        module = importlib.import_module(f".{name}", __package__)
        return getattr(module, command if command in SHARED_MODULES else "main")(argv)
    from ..models.catalog import tasks

    known = tasks()
    if command in known:
        return importlib.import_module(".apply", __package__).main(known[command], argv)
    if command not in ("-h", "--help"):
        raise UserError(f"There is no command {command}. {suggest(command, [*COMMANDS, *known])}")
    groups = COMMANDS, {name: task.summary().rstrip(".") for name, task in known.items()}
    rows = ("\n".join(f"  {name:<13}{summary}" for name, summary in group.items()) for group in groups)
    return print("usage: frameloom COMMAND [--help] ...\n\n{}\n\nWith a trained model:\n{}".format(*rows))


def main(argv: list[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command == "--version":
        print(__version__)
        return 0

    log = logging.getLogger("frameloom")
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    try:
        _run(command, rest)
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
