"""The devices that a load may use, and the memory that it may count on."""

from __future__ import annotations

import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...core.findings import Finding, LLMError, error, finding, invalid
from ...core.options import LoadOptions
from ...core.options.parse import split_endpoint
from ...core.process import run_job
from ...core.units import MIB
from ...logs.diagnose.judge import last_lines
from ...protocol.placement import CPU
from ...protocol.record import Target
from ..devices.inventory import Device, Devices, choose_cards
from ..registry import Worker

# For what a long prompt allocates and the engine does not report. llama.cpp leaves as much.
SPARE_MEMORY = 1024 * MIB
# NVIDIA's driver is asked for its free memory before the worker's CUDA context has taken its share.
GPU_MARGIN = SPARE_MEMORY + 512 * MIB
# For the worker's Python.
RAM_MARGIN = 128 * MIB
_RPC_SECONDS = 10.0


@dataclass(frozen=True)
class FreeMemory:
    targets: list[Target]
    ram: int
    findings: list[Finding] = field(default_factory=list)
    counted: dict[tuple[str, int], int] = field(default_factory=dict)  # what the driver sees, by device id and pid
    takers: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by id, of the cards in exclusive-process mode

    def given(
        self, workers: Sequence[Worker], leaving: Sequence[Worker], shrinking: Mapping[Worker, int] | None = None
    ) -> FreeMemory:
        """Less what loading workers have yet to allocate, plus what the leaving and the shrinking ones will free."""
        change = Counter[str]()
        for worker in workers:
            own = self._change(worker, worker in leaving, (shrinking or {}).get(worker))
            change.update(own)
            change[CPU] += sum(own[card.id] for card in worker.record.layout.cards if card.shares_ram)
        ram = max(0, self.ram + change[CPU])
        staying = [worker for worker in workers if worker not in leaving]
        targets = []
        for target in self.targets:
            # A server's memory is not read again while it is in use, so its figure has no worker's share in it.
            free = target.free if target.endpoint else max(0, target.free + change[target.id])
            if target.id in self.takers and any(target.id in worker.record.planned for worker in staying):
                free = 0
            targets.append(replace(target, free=min(free, ram) if target.shares_ram else free))
        return replace(self, targets=targets, ram=ram)

    def _change(self, worker: Worker, leaves: bool, shrinks_to: int | None) -> Counter[str]:
        record = worker.record
        change = Counter[str]()
        loading = record.state == "loading"
        for device, planned in record.planned.items():
            counted = self.counted.get((device, record.pid), 0)
            if leaves:
                change[device] = counted if loading else counted or worker.frees(device)
            elif loading:
                margin = 0 if device == CPU else GPU_MARGIN
                change[device] = -max(0, planned + margin - counted)
        if shrinks_to and not leaves:
            change.update(record.freed_by(shrinks_to))
        return change

    def capped(self, caps: Mapping[str, int]) -> FreeMemory:
        targets = [replace(target, free=min(target.free, caps.get(target.id, target.free))) for target in self.targets]
        return replace(self, targets=targets)


def find_free_memory(devices: Devices, options: LoadOptions, workers: Sequence[Worker]) -> FreeMemory:
    cpu = devices[-1]
    gpu = options.gpu
    layers = options.gpu_layers
    if cpu.finding:
        raise LLMError(cpu.finding)
    if options.rpc is not None and "RPC" not in devices.survey.backends:
        raise error("rpc-unavailable", evidence=f"the engine's backends: {', '.join(devices.survey.backends)}")
    on_devices = isinstance(gpu, list) or options.rpc is not None
    wants_offload = bool(layers or options.tensor_split)
    if (layers == 0 and on_devices) or (gpu == "cpu" and wants_offload and not on_devices):
        raise invalid("These options ask both for the CPU alone and for other devices.", "Leave out one of them.")
    automatic = gpu is None and options.rpc is None and layers != 0
    cards = devices.preferred if automatic else []
    if isinstance(gpu, list):
        cards = choose_cards(devices, gpu)
    own = {worker.record.pid for worker in workers}  # which may make way
    taken = [card for card in cards if set(card.takers or ()) - own]
    if taken and not automatic:
        raise LLMError(_taken(taken[0]))
    cards = [card for card in cards if card not in taken]
    targets = [_local(card, workers) for card in cards]
    targets += [target for entry in options.rpc or [] for target in _remote(entry, workers)]
    counted = {(card.uuid, process.pid): process.memory or 0 for card in cards for process in card.processes}
    takers = {card.uuid: card.takers for card in cards if card.takers is not None}
    memory = FreeMemory(targets, (cpu.free or 0) - RAM_MARGIN, counted=counted, takers=takers)
    if automatic and not targets:
        reasons = [*map(_taken, taken), *devices.findings][:1]
        if wants_offload or options.strict:
            raise LLMError(replace(reasons[0] if reasons else devices.why_no_gpu(), severity="error"))
        on_cpu = [
            replace(each, severity="warning", summary=f"The model runs on the CPU. {each.summary}") for each in reasons
        ]
        return replace(memory, findings=on_cpu)
    if options.tensor_split is not None and len(options.tensor_split) != len(targets):
        names = ", ".join(target.label for target in targets)
        raise invalid(
            f"`tensor_split` has {len(options.tensor_split)} shares, for {names}.",
            "Give one share for each.",
        )
    return memory


def _taken(card: Device) -> Finding:
    holders = [f"{each.user} (pid {each.pid})" for each in card.processes if each.pid in (card.takers or ())]
    return finding("gpu-busy", f"{card.name} is in exclusive-process mode, and {', '.join(holders)} has it.")


def _local(card: Device, workers: Sequence[Worker]) -> Target:
    free = (card.free or 0) - (GPU_MARGIN if card.uuid else SPARE_MEMORY)
    if card.engine_name.startswith("MTL"):  # Metal's figure is its working set, less only what the asking process has
        free -= sum(worker.frees(card.engine_name) for worker in workers if worker.record.state != "loading")
    return Target(
        card.uuid or card.engine_name,
        card.name,
        max(0, free),
        card.index,
        card.uuid,
        card.engine_name,
        shares_ram=card.shares_ram,
    )


def _remote(entry: str, workers: Sequence[Worker]) -> list[Target]:
    endpoint, budget = split_endpoint(entry)
    # A server in use would not answer, so go by what its user found.
    in_use = [device for worker in workers for device in worker.record.layout.remote_devices]
    found = list({device.id: device for device in in_use if device.endpoint == endpoint}.values()) or _probe(endpoint)
    return found if budget is None else [replace(target, free=budget // len(found)) for target in found]


def _probe(endpoint: str) -> list[Target]:
    host, _, port = endpoint.partition(":")
    try:
        socket.create_connection((host, int(port)), _RPC_SECONDS / 2).close()
    except OSError as problem:
        raise error("rpc-unreachable", f"Nothing answers at {endpoint}.", str(problem)) from None
    outcome = run_job("survey_remote", {"endpoint": endpoint}, env={"CUDA_VISIBLE_DEVICES": "-1"}, timeout=_RPC_SECONDS)
    if outcome.timed_out:
        summary = f"{endpoint} accepts connections but is silent: it is serving someone else, or is stuck."
        raise error("rpc-unreachable", summary, last_lines(outcome.log), "Wait for its user, or restart it.")
    if not outcome.ok:
        raise error(
            "rpc-unreachable",
            f"{endpoint} is not an RPC server of this engine version.",
            last_lines(outcome.log),
        )
    several = len(outcome.result) > 1
    return [
        Target(
            f"{endpoint}/{n}",
            f"RPC {endpoint}" + f" #{n}" * several,
            max(0, d["free"] - SPARE_MEMORY),
            endpoint=endpoint,
            remote_index=n,
        )
        for n, d in enumerate(outcome.result)
    ]
