"""`frameloom doctor`"""

import dataclasses

from ..config import storage_root
from ..errors import RunError
from .common import Json, emit, parse, table


@dataclasses.dataclass(frozen=True)
class DoctorOptions:
    """Check MLflow, and the versions, GPUs, disk and storage of every node in RAY_ADDRESS, or of this machine."""

    data: str | None = None
    """A dataset that every node must be able to read."""
    storage: str | None = None
    """Path or URL for checkpoints. By default FRAMELOOM_STORAGE, or else FRAMELOOM_HOME."""
    json: Json = False


def main(argv: list[str]) -> None:
    options = parse(DoctorOptions, argv, "doctor")
    from ..cluster.doctor import examine

    findings = examine(options.storage or storage_root(), options.data)
    failed = sum(not finding.ok for finding in findings)
    rows = [[one.node, one.check, "ok" if one.ok else "FAILED", one.detail] for one in findings]
    result = {"ok": not failed, "checks": [dataclasses.asdict(finding) for finding in findings]}
    emit(result, table(["node", "check", "", ""], rows), as_json=options.json)
    if failed:
        raise RunError(f"{failed} of {len(findings)} checks failed.")
