"""Keeps the best agents that a run has had, and chooses among them at its end."""

from collections.abc import Mapping

import numpy as np

from jaxcur.learners.session import Session
from jaxcur.storage.archive import Arrays, prefixed, within
from jaxcur.training.evaluation import TargetEvaluation
from jaxcur.training.playoff import CANDIDATES
from jaxcur.training.record import AgentAt, Candidate, Measurement, RunRecord


class BestAgents:
    """Holds the arrays of a record's `candidates`, and of its `best` agent."""

    def __init__(self) -> None:
        self._kept: dict[AgentAt, Arrays] = {}

    def best(self, record: RunRecord) -> Arrays:
        """Returns the arrays of the record's best agent, or none before any evaluation."""
        return self._kept[record.best.of] if record.best else {}

    def consider(
        self, record: RunRecord, measured: Measurement, session: Session, *, is_confirmed: bool
    ) -> None:
        """Makes the session's agent a candidate if it ranks high enough. Among equals it leads."""
        earlier = [
            candidate for candidate in record.candidates if candidate.measured.of != measured.of
        ]
        candidates = [Candidate(measured, is_confirmed), *earlier]
        candidates.sort(key=lambda candidate: candidate.rank, reverse=True)
        record.candidates = candidates[:CANDIDATES]
        record.best, record.is_confirmed = record.candidates[0]
        self._kept = {
            agent: session.agent_arrays() if agent == measured.of else self._kept[agent]
            for agent in (candidate.measured.of for candidate in record.candidates)
        }

    def choose(
        self,
        record: RunRecord,
        evaluation: TargetEvaluation,
        spare: Session,
        last: Mapping[AgentAt, Session],
    ) -> None:
        """Chooses the run's agent, and scores it on held-out episodes.

        The candidates stay as they are, so a run that is later extended is not affected.

        Args:
          record: The run's record, which gets the choice and the score.
          evaluation: Plays the episodes.
          spare: A session that plays for each agent in turn.
          last: Agents as they are now, which compete with the candidates.
        """
        agents = {
            candidate.measured.of: self._kept[candidate.measured.of]
            for candidate in record.candidates
        }
        winner = record.candidates[0].measured.of
        if evaluation.is_choice_open(record):
            for agent, session in last.items():
                if agent not in agents:
                    agents[agent] = session.agent_arrays()
            winner, played = evaluation.choose(spare, agents, record)
            record.playoffs += played
        spare.from_arrays(agents[winner])
        if not (record.held_out and record.held_out[-1].of == winner):
            measured, record.final_interval = evaluation.held_out(spare, winner, record)
            record.held_out.append(measured)
        spare.finish()
        self._kept[winner] = agents[winner]
        record.best, record.chosen_at = record.held_out[-1], record.steps

    def to_arrays(self, record: RunRecord) -> dict[str, np.ndarray]:
        """Returns the arrays of all kept agents, for a checkpoint."""
        arrays: dict[str, np.ndarray] = {}
        for agent, prefix in _prefixes(record).items():
            arrays |= prefixed(prefix, self._kept[agent])
        return arrays

    def from_arrays(self, arrays: Arrays, record: RunRecord) -> None:
        self._kept = {agent: within(prefix, arrays) for agent, prefix in _prefixes(record).items()}


def _prefixes(record: RunRecord) -> dict[AgentAt, str]:
    """Says where each agent is among a checkpoint's arrays."""
    agents = (candidate.measured.of for candidate in record.candidates)
    prefixes = {agent: f"candidates/{agent.name}-{agent.steps}/" for agent in agents}
    return prefixes | ({record.best.of: "best/"} if record.best else {})
