"""What the user is told when a model has had to change workers."""

from __future__ import annotations

from ..core.findings import Finding, finding
from ..manager.acquire import Lease


def reload_notices(before: Lease | None, now: Lease, *, unloaded: bool) -> list[Finding]:
    if not before:
        return now.findings
    if now.worker == before.worker:
        return []
    reason = _reason(before, now, unloaded)
    notices = [reason]
    if now.worker.record.files != before.worker.record.files:
        summary = "The model's file has changed since it was last loaded."
        notices.append(finding("worker-restarted", summary, severity="warning"))
    old = before.placement
    new = now.placement
    if new.gpu_layers < old.gpu_layers or new.cpu_expert_layers > old.cpu_expert_layers or new.ctx < old.ctx:
        summary = (
            f"The model is now on {new.where} with a context of {new.ctx:,}; it was on {old.where} with {old.ctx:,}."
        )
        fix = "Load it again with the `--gpu` and `--ctx` that you need."
        notices.append(finding("placement-differs", summary, fix=fix))
    return notices + [found for found in now.findings if found not in before.findings and found.id != reason.id]


def _reason(before: Lease, now: Lease, unloaded: bool) -> Finding:
    record = now.worker.record
    if before.worker.files.id in record.replaces and record.reload_reason:
        summary = f"The model was reloaded because {record.reload_reason}."
        return finding("reload-on-option-change", summary, severity="info")
    if unloaded:
        why = "it was unloaded"
    elif before.connection.failure:
        why = "its worker died"
    else:
        why = before.connection.farewell or "its worker was stopped"
    return finding("worker-restarted", f"The model was loaded again, as {why}.")
