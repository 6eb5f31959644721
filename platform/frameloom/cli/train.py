"""`frameloom train`"""

from ..api.settings import DryRun
from ..api.train import train
from ..models import catalog
from .common import emit
from .keywords import call
from .settings import parse_run, show_dry_run


def main(argv: list[str]) -> None:
    if not any(word != "--json" for word in argv):
        from .demo import default_run

        argv = default_run() + argv
    keywords, as_json = parse_run(train, argv, more="With no arguments, trains the demo.")
    if isinstance(result := call(train, keywords), DryRun):
        return show_dry_run(result, as_json=as_json)
    command = catalog.preset(keywords["preset"]).task.command
    text = f"Registered {result.model} (step {result.step}). Use it with `frameloom {command}`."
    return emit(vars(result), text, as_json=as_json)
