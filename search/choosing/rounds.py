"""Deciding a lane's rungs, so that no decision depends on the order in which results arrive.

The configurations of a round wait for each other at each rung, and are then judged together. Only the
lane's leader does not wait, so that a usable model comes early.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ad2a.runs.records import Turn
from search.choosing.proposals import Proposal

LARGEST_ROUND = 243  # each of its configurations keeps its checkpoints until the first rung is decided


class Rounds:
    def __init__(self, budget: int, survivors: Callable[[int, Sequence[int]], set[int]]) -> None:
        """`survivors` takes a step and the ranked places in a round, and gives those that pass."""
        self.proposals: dict[int, Proposal] = {}  # by number
        self.turns: dict[Proposal, Turn] = {}
        self.total = budget  # how many the lane proposes in all
        self._survivors = survivors
        self._rounds: set[tuple[int, int]] = set()
        self._waiting: defaultdict[tuple[tuple[int, int], int], set[int]] = defaultdict(
            set
        )  # by round and step

    def add(self, proposal: Proposal, turn: Turn) -> None:
        self.proposals[turn.number], self.turns[proposal] = proposal, turn
        self.total = max(self.total, turn.number + 1)
        self._rounds.add(turn.round)

    def restore(self, proposals: Sequence[Proposal]) -> None:
        """Those without a turn, in the order given, make the first round."""
        numbered = {proposal.turn.number: proposal for proposal in proposals if proposal.turn}
        others = [own for own in proposals if not own.turn or numbered[own.turn.number] is not own]
        free = list(itertools.islice((n for n in itertools.count() if n not in numbered), len(others)))
        for proposal, number in zip(others, free, strict=True):
            self.add(proposal, Turn(number=number, round=(0, free[-1] + 1)))
        for proposal in numbered.values():
            assert proposal.turn
            self.add(proposal, proposal.turn)

    def turn_of(self, number: int) -> Turn:
        """A round's size is fixed when it begins, so trials that are added later make new rounds."""
        if begun := [(start, stop) for start, stop in self._rounds if start <= number < stop]:
            return Turn(number=number, round=max(begun))
        left = min([self.total, *(start for start, _ in self._rounds if start > number)]) - number
        return Turn(number=number, round=(number, number + math.ceil(left / math.ceil(left / LARGEST_ROUND))))

    def wait(self, proposal: Proposal, step: int) -> None:
        turn = self.turns[proposal]
        self._waiting[turn.round, step].add(turn.number)

    def decide(self) -> Iterator[tuple[Proposal, int, bool]]:
        """Those that need wait no longer, each with its step and whether it passes."""
        for (round_, step), waiting in list(self._waiting.items()):
            if (leader := self._leader(step)) is None:
                continue
            passing = {leader}
            decided = waiting & passing
            if waiting - passing and (ranked := self._ranked(round_, step, leader)):
                start, decided = round_[0], set(waiting)
                passing |= {start + place for place in self._survivors(step, [n - start for n in ranked])}
            waiting -= decided
            if not waiting:
                del self._waiting[round_, step]
            yield from ((self.proposals[number], step, number in passing) for number in sorted(decided))

    def _leader(self, step: int) -> int | None:
        """The lane's earliest configuration that reaches the step: its first, unless that fails. None until known."""
        for number in range(self.total):
            if number not in self.proposals or self.proposals[number].may_reach(step):
                break
            if step in self.proposals[number].values:
                return number
        return None

    def _ranked(self, round_: tuple[int, int], step: int, leader: int) -> list[int]:
        """The round's configurations at the step, the best first. Empty while one may still arrive."""
        ranked = []
        for number in reversed(range(round_[0], min(round_[1], self.total))):
            if not (proposal := self.proposals.get(number)) or proposal.may_reach(step):
                return []
            if step in proposal.values:
                ranked.append(number)
        ranked.sort(key=lambda number: (-self.proposals[number].values[step], number))
        if leader in ranked[2:]:  # it goes on anyway, so it takes a place, though never that of the best
            ranked.remove(leader)
            ranked.insert(1, leader)
        return ranked
