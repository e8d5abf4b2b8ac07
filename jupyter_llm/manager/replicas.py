"""How many copies of a model to run, and on which cards."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core.findings import Finding, LLMError, error, finding, invalid, root_first
from ..core.options import LoadOptions
from ..core.units import count
from ..files.source import Source
from ..protocol.placement import Placement, Plan, combined
from ..protocol.record import Target
from ..protocol.requests import Holder
from .acquire import Acquisition
from .devices.engine_build import build_id
from .devices.inventory import Device, choose_cards, inventory, recent_inventory
from .registry import Registry
from .replica_sets import Membership, grouped
from .reuse import Wanted

Group = tuple[str, ...]  # the cards of one copy, as `gpu` names them


@dataclass(frozen=True)
class CopyOptions:
    """How to load one copy."""

    options: LoadOptions
    membership: Membership | None


def is_replicated(source: Source, options: LoadOptions) -> bool:
    """Like any option that is left out, `replicas` is then as the running model has it."""
    if options.replicas is not None:
        return options.replicas != 1
    return bool(_running_set(source, options))


def unequal_contexts(placement: Placement) -> list[Finding]:
    if len({copy.ctx for copy in placement.copies}) < 2:
        return []
    evidence = "\n".join(f"{copy.where}: {copy.ctx:,} tokens" for copy in placement.copies)
    return [finding("replicas-differ", evidence=evidence)]


class Replication:
    """It chooses at once, and leaves every worker alone."""

    def __init__(
        self,
        source: Source,
        options: LoadOptions,
        holder: Holder,
        *,
        automatic: bool = False,
        quick: bool = False,
    ) -> None:
        """`automatic` and `quick` are as for an `Acquisition`."""
        self._quick = quick
        self._source = source
        self._holder = holder
        self._automatic = automatic
        self._asked = options.replicas
        self._options = replace(options, replicas=None)
        self._running = self._running_groups()
        self._labels: dict[str, str] = {}  # of the cards that may be used
        self.findings: list[Finding] = []
        self._groups = self._choose()
        self.copies = self._copies(self._groups) or [CopyOptions(self._options, None)]

    def check(self) -> None:
        """Refuse before any copy has started, or displaced anything."""
        for group, copy in zip(self._groups, self.copies, strict=False):
            refusal = self._refusal(group, copy)
            if refusal:
                raise LLMError(self._of_copy(group, refusal))

    def plan(self) -> Plan:
        plans = [self._plan(copy, quick=self._quick) for copy in self.copies]
        if not self._groups:
            return replace(plans[0], findings=(*plans[0].findings, *self.findings))
        whole = combined(plans)
        findings = [*self.findings, *unequal_contexts(whole)]
        for group, plan in zip(self._groups, plans, strict=True):
            findings += [self._of_copy(group, found) for found in plan.findings]
        max_ctx = min(plan.max_ctx for plan in plans)
        return Plan(
            **vars(whole),
            max_ctx=max_ctx,
            trained_ctx=plans[0].trained_ctx,
            findings=tuple(root_first(dict.fromkeys(findings))),
        )

    def _choose(self) -> list[Group]:
        """None at all, for one copy that is placed as usual."""
        if self._asked is None:
            return self._join_running_set()
        for name in self._options.named(("tensor_split", "rpc")):
            summary = f"`{name}` spreads one copy over devices, so it cannot go with `replicas`."
            raise invalid(summary, "Leave out one of them.")
        if self._asked == "auto":
            return self._as_many_as_fit()
        if self._on_cpu:
            summary = "Copies on the CPU would compete for the same cores, so `replicas` needs cards."
            raise invalid(summary, "Leave out `replicas`. One copy answers many at once, as `--parallel` says.")
        return self._exactly(int(self._asked))

    @property
    def _on_cpu(self) -> bool:
        return self._options.gpu == "cpu" or self._options.gpu_layers == 0

    def _join_running_set(self) -> list[Group]:
        groups = _running_set(self._source, self._options)
        if groups:
            summary = f"The model is running as {len(groups)} copies, which this load shares."
            self.findings.append(finding("replicas-chosen", summary))
        return groups

    def _exactly(self, number: int) -> list[Group]:
        cards = self._cards()
        named = self._options.gpu is not None
        if not cards:
            why = recent_inventory().why_no_gpu()
            raise error(why.id, f"{number} replicas need {number} cards. {why.summary}", why.evidence, why.fix)
        if number > len(cards):
            having = f"{'`gpu` names' if named else 'you can use'} {count(len(cards), 'card')}"
            summary = f"{number} replicas need a card each, and {having}."
            raise invalid(summary, f"Use `--replicas {len(cards)}`, or `--replicas auto`.")
        if named and len(cards) % number:
            summary = f"{len(cards)} cards do not divide into {number} equal groups."
            raise invalid(summary, f"Name a multiple of {number} cards, or use `--replicas auto`.")
        if named:
            return _in_groups(cards, len(cards) // number)
        for size in range(1, len(cards) // number + 1):
            fitting = self._fitting(cards, size)
            if len(fitting) >= number:
                return sorted(fitting[:number], key=self._position)
        return sorted(_in_groups(cards, 1)[:number], key=self._position)  # their plans say what is lacking

    def _as_many_as_fit(self) -> list[Group]:
        cards = [] if self._on_cpu else self._cards()
        best: list[Group] = []
        for size in range(1, len(cards) // 2 + 1):
            if len(cards) // size > len(best):
                best = max(best, self._fitting(cards, size), key=len)
        if len(best) < 2:
            why = "no two fit whole on the cards" if len(cards) > 1 else "more would need several cards"
            self.findings.append(finding("replicas-chosen", f"`replicas=auto` chose one copy, as {why}."))
            return []
        best.sort(key=self._position)
        chosen = finding("replicas-chosen", f"`replicas=auto` chose {len(best)} copies: {self._listed(best)}.")
        unused = [(card,) for card in self._labels if not any(card in group for group in best)]
        if unused:
            summary = f"{chosen.summary} No further copy fits on {self._listed(unused)}."
            chosen = replace(chosen, summary=summary, severity="warning" if self._options.gpu is not None else "info")
        self.findings.append(chosen)
        return best

    def _cards(self) -> list[str]:
        """The named ones in their order, or else the usable ones, roomiest first."""
        devices = recent_inventory() if self._quick else inventory()
        if self._options.gpu is None:
            usable = devices.preferred
            self._labels = {_word(card): card.name for card in usable}
            return [_word(card) for card in sorted(usable, key=lambda card: -(card.free or 0))]
        # One at a time, as MIG instances can each have a copy though they cannot share one.
        named = [choose_cards(devices, [word])[0] for word in self._options.gpu]
        self._labels = {_word(card): card.name for card in named}
        if len(self._labels) < len(named):
            raise invalid("`gpu` names a card twice.", "Give each card once.")
        return list(self._labels)

    def _fitting(self, cards: list[str], size: int) -> list[Group]:
        """Groups of this size that hold a copy. Those that run one already come first, so that it is shared."""
        running: list[Group] = []
        for group in self._running:
            if len(group) == size and set(group) <= set(cards):
                running.append(group)
                cards = [card for card in cards if card not in group]
        if size > 1:
            cards = [card for card in cards if not card.startswith("MIG-")]
        groups = running + _in_groups(cards, size)
        copies = self._copies(groups)
        return [group for group, copy in zip(groups, copies, strict=True) if not self._refusal(group, copy)]

    def _running_groups(self) -> list[Group]:
        wanted = Wanted(self._source, build_id(), self._for_copies())
        serving = [worker.record for worker in Registry().workers() if wanted.is_served_by(worker.record)]
        return [tuple(map(_word, wanted.cards_of(record))) for record in serving if not record.layout.endpoints]

    def _for_copies(self) -> LoadOptions:
        """Copies are whole, unless the caller says otherwise: one that is partly on the CPU slows all the others."""
        options = replace(self._options, gpu=None)
        if self._asked is None or options.gpu_layers is not None:
            return options
        return LoadOptions(strict=True) | options

    def _copies(self, groups: list[Group]) -> list[CopyOptions]:
        set_id = os.urandom(6).hex()
        copies = []
        for group in groups:
            others = [list(other) for other in groups if other != group]
            copies.append(CopyOptions(replace(self._for_copies(), gpu=list(group)), Membership(set_id, others)))
        return copies

    def _plan(self, copy: CopyOptions, *, quick: bool) -> Plan:
        acquisition = Acquisition(
            self._source,
            copy.options,
            self._holder,
            automatic=self._automatic,
            membership=copy.membership,
        )
        return acquisition.plan(quick=quick)

    def _refusal(self, group: Group, copy: CopyOptions) -> Finding | None:
        if group in self._running:
            return None
        return next((found for found in self._plan(copy, quick=True).findings if found.severity == "error"), None)

    def _of_copy(self, group: Group, found: Finding) -> Finding:
        if found.severity != "error":
            return found
        summary = f"A whole copy cannot go on {self._listed([group])}. {found.summary}"
        return replace(found, summary=summary, fix=f"{found.fix} `--replicas auto` takes as many copies as fit.")

    def _position(self, group: Group) -> int:
        return list(self._labels).index(group[0])

    def _listed(self, groups: Sequence[Group]) -> str:
        return ", ".join(" + ".join(self._labels.get(card, f"GPU {card}") for card in group) for group in groups)


def _running_set(source: Source, options: LoadOptions) -> list[Group]:
    """The cards of running replicas that would serve this load, if need be with a larger context."""
    if options.gpu is not None:
        return []
    for workers in grouped(Registry().workers()):
        if len(workers) == 1:
            continue
        wanted = Wanted(source, build_id(), replace(options, ctx=None))
        serving = [worker.record for worker in workers if wanted.is_served_by(worker.record)]
        groups = list(dict.fromkeys(tuple(map(_word, wanted.cards_of(record))) for record in serving))
        if len(groups) > 1:
            return groups
    return []


def _in_groups(cards: list[str], size: int) -> list[Group]:
    return [tuple(cards[start : start + size]) for start in range(0, len(cards) - size + 1, size)]


def _word(card: Device | Target) -> str:
    return card.uuid if card.uuid.startswith("MIG-") else str(card.index)
