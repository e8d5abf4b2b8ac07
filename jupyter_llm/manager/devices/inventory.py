"""The machine's devices: the driver's view joined with the engine's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...core.findings import Finding, LLMError, error, finding, invalid
from ...core.units import count, format_size
from ...hardware import amd, host, nvidia
from ...protocol.placement import CPU
from ...views.blocks import Block, Callout, Table
from ...views.viewable import Listing
from . import engine_build
from .engine_build import Survey

VISIBILITY = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GGML_VK_VISIBLE_DEVICES",
)
_RENDER_NODES = Path("/dev/dri")
_RECENT_SECONDS = 60.0


@dataclass(frozen=True)
class Device:
    """A GPU, a MIG instance, or the CPU. If it is not `usable`, `finding` says why."""

    name: str
    description: str
    total: int | None
    free: int | None
    index: int | None = None
    uuid: str = ""
    utilization: int | None = None
    processes: tuple[nvidia.GpuProcess, ...] = ()
    finding: Finding | None = None
    engine_name: str = ""
    shares_ram: bool = False  # its memory and system memory are one pool
    takers: tuple[int, ...] | None = None  # as for `nvidia.Card`

    @property
    def usable(self) -> bool:
        return self.finding is None


class Devices(Listing[Device]):
    """The GPUs, then the CPU. `findings` are the reasons why a GPU cannot be used."""

    findings: list[Finding]
    survey: Survey

    @property
    def gpus(self) -> list[Device]:
        return [device for device in self if device.name != CPU]

    @property
    def preferred(self) -> list[Device]:
        """What a load may take unasked. As in llama.cpp, that is an integrated GPU only if there is no discrete one."""
        usable = [device for device in self.gpus if device.usable]
        return [device for device in usable if not device.shares_ram] or usable

    def why_no_gpu(self) -> Finding:
        if self.findings:
            return self.findings[0]
        built = self.survey.gpu_libraries()
        evidence = f"the driver lists no card\nthe engine {'finds none' if built else 'is a CPU-only build'}"
        return finding("gpu-not-visible", "This machine shows no GPU.", evidence)

    def _blocks(self) -> Iterable[Block]:
        def row(device: Device) -> list[str]:
            memory = (
                "unknown" if device.total is None else f"{format_size(device.free or 0)} of {format_size(device.total)}"
            )
            holders = [
                f"{p.user} (pid {p.pid}{'' if p.memory is None else ', ' + format_size(p.memory)})"
                for p in device.processes
            ]
            state = "taken, in exclusive mode" if device.takers else "usable"
            return [
                device.name,
                device.description,
                memory,
                "" if device.utilization is None else f"{device.utilization}%",
                f"unusable: {device.finding.id}" if device.finding else state,
                ", ".join(holders),
                device.uuid[:12],
            ]

        yield Table(["Device", "Name", "Free memory", "Busy", "State", "Held by", "UUID"], list(map(row, self)))
        yield from map(Callout, self.findings)


def visibility() -> dict[str, str]:
    return {name: os.environ[name] for name in VISIBILITY if name in os.environ}


def reachable(driver: nvidia.Driver) -> list[str]:
    """The cards that this process may open. Under a scheduler's cgroups, each task has other ones as its GPU 0."""
    nodes = [node.name for node in sorted(_RENDER_NODES.glob("renderD*")) if os.access(node, os.R_OK | os.W_OK)]
    return [unit.uuid for card in driver.cards for unit in (card, *card.instances)] + nodes


def names_card(word: str, index: int | None, uuid: str) -> bool:
    """Whether an index, a UUID or the start of one means this card. An index never means a MIG instance."""
    if word.isdigit() and len(word) <= 3:
        return int(word) == index and not uuid.startswith("MIG-")
    return bool(uuid) and any(form.startswith(word.lower()) for form in (uuid.lower(), uuid.lower()[4:]))


def _granted(cards: Sequence[nvidia.Card], grant: str | None) -> list[nvidia.Card]:
    """The cards in an inherited CUDA_VISIBLE_DEVICES, in its order. Like CUDA, this stops at a bad entry."""
    units = [unit for card in cards for unit in card.instances or [card]]
    if grant is None:
        return units
    granted: list[nvidia.Card] = []
    for word in grant.split(","):
        named = [card for card in (*cards, *units) if names_card(word.strip() or "?", card.index, card.uuid)]
        if not named:
            break
        granted.append((named[0].instances or named)[0])
    return granted


def _bus(address: str) -> str:
    return address.lower()[-12:]  # the driver pads the PCI domain to eight digits


def _engine_names(
    cards: Sequence[nvidia.Card], granted: list[nvidia.Card], survey: Survey, max_age: float
) -> tuple[dict[str, str], Survey]:
    """The engine's name for each card that it sees, by UUID."""
    cuda = [device["name"] for device in survey.devices if device["name"].startswith("CUDA")]
    if cuda and any(card.instances for card in cards):  # a process sees one instance at a time
        return {card.uuid: "CUDA0" for card in granted}, survey
    in_order = _in_cuda_order(cards, granted, survey)
    if cuda and in_order is not None and len(cuda) == len(in_order):
        return {card.uuid: name for card, name in zip(in_order, cuda, strict=True)}, survey
    survey = engine_build.survey(measure_cuda=True, max_age=max_age) if cuda else survey
    by_bus = {_bus(device["bus"]): device["name"] for device in reversed(survey.devices) if device.get("bus")}
    allowed = cards if cuda else granted  # only CUDA obeys the grant by itself
    return {card.uuid: by_bus[_bus(card.bus)] for card in allowed if _bus(card.bus) in by_bus}, survey


def _in_cuda_order(
    cards: Sequence[nvidia.Card], granted: list[nvidia.Card], survey: Survey
) -> list[nvidia.Card] | None:
    """CUDA numbers the fastest card first. None if only their PCI addresses can tell, which takes memory on each."""
    if len({card.name for card in cards}) <= 1 or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return granted
    grant = os.environ.get(VISIBILITY[0])
    if grant is not None:
        by_index = any(word.strip().isdigit() for word in grant.split(","))
        return None if by_index else granted
    names = [device["description"] for device in survey.devices if device["name"].startswith("CUDA")]
    if sorted(names) != sorted(card.name for card in cards):
        return None
    alike = {name: [card for card in cards if card.name == name] for name in names}  # these keep the driver's order
    return [alike[name].pop(0) for name in names]


def inventory(*, fresh: bool = False, max_age: float = 0) -> Devices:
    driver = nvidia.read_driver()
    grant = os.environ.get(VISIBILITY[0])
    try:
        survey = engine_build.survey(fresh=fresh, max_age=max_age)
    except LLMError as problem:
        survey = Survey(complaint=problem.finding)
    granted = _granted(driver.cards, grant)
    seen, survey = _engine_names(driver.cards, granted, survey, max_age)

    devices = Devices()
    devices.survey = survey
    devices.findings = list(driver.findings)
    blind = survey.why_no_gpu(f"the driver sees {', '.join(f'GPU {c.index} ({c.name})' for c in driver.cards)}")
    withheld = finding(
        "gpu-not-visible",
        "CUDA_VISIBLE_DEVICES withholds this card.",
        f"CUDA_VISIBLE_DEVICES={grant}",
        "Ask your scheduler for it, or correct the variable and restart the kernel.",
    )
    for card in driver.cards:
        for number, unit in enumerate(card.instances or [card]):
            outside = grant is not None and (unit not in granted or len(seen) == len(granted))
            reason = None if unit.uuid in seen else withheld if outside else blind
            name = f"GPU {card.index}" + (f" MIG {number}" if card.instances else "")
            devices.append(
                Device(
                    name,
                    unit.name,
                    unit.total,
                    unit.free,
                    card.index,
                    unit.uuid,
                    unit.utilization,
                    unit.processes,
                    reason,
                    seen.get(unit.uuid, ""),
                    takers=unit.takers,
                )
            )
    if any(device.usable and device.total is None for device in devices):
        devices[:] = _measured_by_engine(devices, max_age)
    reasons = [device.finding for device in devices if device.finding]
    if blind in reasons:
        devices.findings.append(blind)
    elif reasons and not seen:
        devices.findings.append(replace(withheld, summary="CUDA_VISIBLE_DEVICES hides every GPU."))

    devices += _other_gpus(survey, driver, max_age)
    if not devices and (reason := _unseen_gpu(survey)):
        devices.findings.append(reason)
    memory = host.ram()
    cores = count(host.usable_cores(), "core") + (", memory limited by a cgroup" if memory.limited else "")
    devices.append(Device(CPU, cores, memory.total, memory.free, finding=None if survey.works else survey.complaint))
    return devices


def _measured_by_engine(devices: list[Device], max_age: float) -> list[Device]:
    """NVML has no figures for a card without memory of its own, such as a GB10."""
    measured = {found["name"]: found for found in engine_build.survey(measure_cuda=True, max_age=max_age).devices}
    completed = []
    for device in devices:
        found = measured.get(device.engine_name)
        if found and device.total is None and not device.uuid.startswith("MIG-"):
            device = replace(device, total=found["total"], free=found["free"], shares_ram=_shares_ram(found))
        completed.append(device)
    return completed


def _shares_ram(found: dict[str, Any]) -> bool:
    """The engine calls Apple silicon a discrete GPU, like the cards of an Intel Mac."""
    if found["name"].startswith("MTL"):
        return "AMD" not in found["description"]
    return bool(found.get("integrated"))


def recent_inventory() -> Devices:
    """For what polls. Asking the engine starts a process, so its last answer may serve; the driver is always asked."""
    return inventory(max_age=_RECENT_SECONDS)


def _other_gpus(survey: Survey, driver: nvidia.Driver, max_age: float) -> list[Device]:
    """Metal, ROCm and Vulkan devices, or CUDA's if NVML is broken. They are numbered after the driver's."""
    buses = {_bus(card.bus) for card in driver.cards if card.bus}

    def known(device: dict[str, Any]) -> bool:
        return (bool(driver.cards) and device["name"].startswith("CUDA")) or _bus(device.get("bus", "")) in buses

    if any("total" not in device for device in survey.devices if not known(device)):
        survey = engine_build.survey(measure_cuda=True, max_age=max_age)
    first = max((card.index + 1 for card in driver.cards), default=0)
    return [
        Device(
            f"GPU {index}",
            f"{d['description']} ({d['name']})",
            d["total"],
            d["free"],
            index,
            engine_name=d["name"],
            shares_ram=_shares_ram(d),
        )
        for index, d in enumerate((device for device in survey.devices if not known(device)), first)
    ]


def _unseen_gpu(survey: Survey) -> Finding | None:
    """Signs of a GPU that neither NVML nor the engine lists."""
    targets = amd.targets()
    if not targets:
        return survey.complaint
    is_other_backend = bool(survey.works and survey.gpu_libraries()) and not {"ROCm", "HIP"} & set(survey.backends)
    if amd.suit_rocm(targets) and not is_other_backend and not os.access(amd.KFD, os.R_OK | os.W_OK):
        return finding("amd-kfd-permission", evidence=f"{amd.KFD}: permission denied")
    return survey.why_no_gpu(f"the machine has AMD graphics: {', '.join(targets)}")


def choose_cards(devices: Devices, words: list[str]) -> list[Device]:
    """Exactly the cards named, or the reason why not."""
    if not devices.gpus:
        raise LLMError(replace(devices.why_no_gpu(), severity="error"))
    chosen: list[Device] = []
    for word in words:
        found = [device for device in devices.gpus if names_card(word, device.index, device.uuid)]
        found = found or [device for device in devices.gpus if word == str(device.index)]  # its MIG instances
        listing = "\n".join(f"{d.name}  {d.description}  {d.uuid}" for d in found or devices.gpus)
        if not found:
            raise error("gpu-not-visible", f"There is no GPU {word}.", listing, "Choose from `%llm_devices`.")
        usable = [device for device in found if device.usable] or found[:1]
        if len(usable) > 1 or usable[0] in chosen:
            raise error(
                "invalid-argument",
                f"`{word}` does not name one card of its own.",
                listing,
                "Give each card once, by its UUID.",
            )
        if problem := usable[0].finding:
            raise LLMError(replace(problem, summary=f"{usable[0].name} cannot be used. {problem.summary}"))
        chosen.append(usable[0])
    if len(chosen) > 1 and any(device.uuid.startswith("MIG-") for device in chosen):
        raise invalid("A process can use a MIG instance only on its own.", "Name one instance.")
    return chosen


def pin(cards: Sequence[tuple[str, str]]) -> tuple[dict[str, str], list[str]]:
    """For cards given by UUID and engine name: the environment that hides all others, and their names in it.

    By UUID, since CUDA's order is not the driver's. Other backends are held to their devices by name alone.
    """
    if all(uuid and name.startswith("CUDA") for uuid, name in cards):
        return {VISIBILITY[0]: ",".join(uuid for uuid, _ in cards) or "-1"}, [f"CUDA{n}" for n in range(len(cards))]
    return {}, [name for _, name in cards]
