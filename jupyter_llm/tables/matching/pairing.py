"""Decides which candidate is each text's partner, if any is. Pure."""

from __future__ import annotations

from collections.abc import Mapping

from .candidates import Candidate

Pair = tuple[int, int]  # the numbers of a left and a right text
_LEAST_SCORE = 0.3
_LEAST_AS_DUPLICATE = 0.55  # within one column, every text has others that are written like it
_LEAST_TO_SHARE = 0.45
_NEARLY_BEST = 0.8  # of the best score, for a partner whose betters are taken
_SURE_SCORE = 0.55
_SURE_LEAD = 0.1
_IDENTICAL = 0.99
_WORTH_A_LOOK = 0.75  # of the least score
_MOST_JUDGED = 2  # for one row


def pair_up(
    candidates: list[list[Candidate]], verdicts: Mapping[Pair, bool], *, is_one_column: bool
) -> dict[int, Candidate]:
    """The best pairs come first. A partner that is taken is shared only with another spelling of the same thing."""
    least = _least(is_one_column)
    offers = [
        (number, each)
        for number, found in enumerate(candidates)
        for each in found
        if verdicts.get((number, each.number), each.score >= least)
    ]
    partners: dict[int, Candidate] = {}
    taken: dict[int, int] = {}
    for number, candidate in sorted(offers, key=lambda offer: -offer[1].score):
        found = candidates[number]
        is_free = taken.get(candidate.number, number) == number
        is_fit = candidate.score >= _NEARLY_BEST * found[0].score or (number, candidate.number) in verdicts
        if number not in partners and ((is_free and is_fit) or _may_share(candidate, found)):
            partners[number] = candidate
            taken.setdefault(candidate.number, number)
            if is_one_column:
                taken.setdefault(number, candidate.number)
    return partners


def _may_share(candidate: Candidate, found: list[Candidate]) -> bool:
    return (
        candidate.score >= _LEAST_TO_SHARE and _lead(candidate, found) >= _SURE_LEAD and not candidate.differs_in_a_code
    )


def _lead(candidate: Candidate, found: list[Candidate]) -> float:
    return candidate.score - max((each.score for each in found if each is not candidate), default=0)


def _least(is_one_column: bool) -> float:
    return _LEAST_AS_DUPLICATE if is_one_column else _LEAST_SCORE


def sort_by_doubt(candidates: list[list[Candidate]], *, is_one_column: bool) -> tuple[list[Pair], list[Pair]]:
    """The pairs that are sure, and those that a judge could settle."""
    partners = pair_up(candidates, {}, is_one_column=is_one_column)
    least = _least(is_one_column)
    sure = {}
    for number, partner in partners.items():
        is_high = partner.score >= max(_SURE_SCORE, least + _SURE_LEAD)
        if partner.score > _IDENTICAL or (is_high and _lead(partner, candidates[number]) >= _SURE_LEAD):
            sure[number] = partner.number
    taken = set(sure.values())
    doubtful = []
    for number, found in enumerate(candidates):
        if number not in sure:
            free = [each for each in found if each.number not in taken or each is partners.get(number)]
            doubtful += [(number, each.number) for each in free[:_MOST_JUDGED] if each.score >= _WORTH_A_LOOK * least]
    return list(sure.items()), doubtful
