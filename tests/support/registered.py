"""Registering a model without training it on Ray."""

from frameloom.evaluation.lineage import stretches
from frameloom.runs.request import code_version
from frameloom.tracking import connection, registry
from frameloom.tracking.runs import Run


def register(name, model, dataset, **tags):
    run = Run(connection.connect(), None)
    run.begin(name, {}, {"dataset": dataset.pinned, "code_version": code_version(), **tags})
    seen = list(stretches(dataset.sources, "train"))
    version = registry.register(run, name, model, model.config.steps, run.tags(), {"model": 1.5, "repeat": 1.0}, seen)
    run.end("FINISHED")
    return registry.uri_of(version)
