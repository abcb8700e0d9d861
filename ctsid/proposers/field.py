"""What the proposers have found so far, and which candidate leads."""

from msgspec import Struct, structs

from ctsid.proposers.blocks import proposing as blocks
from ctsid.proposers.blocks.fitting import FittedBlocks
from ctsid.proposers.candidate import OdeCandidate, distinct
from ctsid.proposers.equations import proposing as equations
from ctsid.proposers.equations.proposing import Search
from ctsid.proposers.process import proposing as process
from ctsid.proposers.process.proposing import FittedProcess
from ctsid.proposers.study import Study
from ctsid.selection.choice import rank


class Proposals(Struct, frozen=True, eq=False):
    """All that the proposers found, fitted to the study's `comparison` rows."""

    searches: tuple[Search, ...] = ()
    blocks: tuple[FittedBlocks, ...] = ()
    without_inputs: Search | None = None
    processes: tuple[FittedProcess, ...] = ()


class Field:
    """The proposals so far, and the candidates that they make."""

    def __init__(self, study: Study, proposals: Proposals) -> None:
        self.study, self.proposals, self.candidates = study, Proposals(), list[OdeCandidate]()
        self.without_inputs: OdeCandidate | None = None
        self.add(*proposals.searches, *proposals.blocks, *proposals.processes)
        if proposals.without_inputs:
            self.add_without_inputs(proposals.without_inputs)

    def add(self, *found: Search | FittedBlocks | FittedProcess) -> None:
        study = self.study
        for each in found:
            if isinstance(each, Search):
                self.proposals = structs.replace(self.proposals, searches=(*self.proposals.searches, each))
                self.candidates += equations.candidates_of(
                    study, each, study.comparison, study.diagnosis.horizon
                )
            elif isinstance(each, FittedProcess):
                self.proposals = structs.replace(self.proposals, processes=(*self.proposals.processes, each))
                self._enter(process.candidate_of(study, each))
            else:
                self.proposals = structs.replace(self.proposals, blocks=(*self.proposals.blocks, each))
                self._enter(blocks.candidate_of(study, each))
        self.candidates = distinct(self.candidates)

    def _enter(self, new: OdeCandidate) -> None:
        self.candidates += [new] * (
            new.objective.is_disturbed(new.fit) or not self.study.settings.process_noise
        )

    def add_without_inputs(self, found: Search) -> None:
        """It may win only where the user has left the model open. Elsewhere it is a yardstick."""
        study, self.proposals = self.study, structs.replace(self.proposals, without_inputs=found)
        own = equations.candidates_of(study, found, study.comparison, study.diagnosis.horizon)[:1]
        self.without_inputs = next(iter(own), None)
        self.candidates += own * study.settings.leaves_the_model_open

    @property
    def leader(self) -> OdeCandidate | None:
        return rank(self.candidates)[0].candidate if self.candidates else None

    @property
    def is_explained(self) -> bool:
        """Whether the leader's residuals are noise.

        A noise model may be all that a linear model misses, or all that holds a runaway one to the record.
        """
        if (leader := self.leader) is None or not leader.explains:
            return False
        return not (leader.has_noise_model and (leader.form in ("linear", "process") or leader.runs_away))

    @property
    def is_settled(self) -> bool:
        """Whether the leader leaves only white noise. Then no candidate can win but a smaller one."""
        leader = self.leader
        return bool(leader and not leader.has_noise_model and leader.explains)
