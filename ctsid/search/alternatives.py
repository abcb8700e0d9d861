"""How sure a search's answer is: probabilities of structures and of terms, from their scores."""

import numpy as np
from msgspec import Struct

from ctsid.inference.objective import Objective
from ctsid.model.family import STRUCTURE
from ctsid.numerics.population import Population
from ctsid.search.beam import Ranking, scored
from ctsid.search.criteria import Criterion
from ctsid.search.moves import Linearisation
from ctsid.search.tuning import TUNING

_NEIGHBOURS = 2000


class Alternatives(Struct, frozen=True, eq=False):
    """The chosen set of terms first, then the others from the most probable down."""

    masks: np.ndarray
    """(structures, parameters), each with its best noise model."""
    scores: np.ndarray
    linear: Linearisation | None

    @classmethod
    def around(cls, objective: Objective, criterion: Criterion, ranking: Ranking) -> "Alternatives":
        """The fitted structures and, as the linear model scores them, the best one's other neighbours."""
        best, terms = ranking.best, objective.family.of_kind(*STRUCTURE)
        found = {(s.fit.free & terms).tobytes(): (s.score, s.fit.free) for s in reversed(ranking.structures)}
        linear, checks = Linearisation.about(objective, criterion, best.fit), 0
        for change, free in linear.neighbours(best.fit.key, _NEIGHBOURS, len(terms) + 1) if linear else ():
            if linear and (key := (free & terms).tobytes()) not in found:
                score = best.score + change
                # The linear model can be far out, so a neighbour that it finds likely counts only once refitted.
                if change < TUNING.margin / 2:
                    checks += 1
                    refit = checks <= TUNING.proposals
                    score = (
                        scored(objective, criterion, linear.guess(free.tobytes())).score if refit else np.inf
                    )
                found[key] = max(score, best.score), free
        first = found.pop((best.fit.free & terms).tobytes())
        scores, masks = zip(
            first, *sorted((f for f in found.values() if f[0] < np.inf), key=lambda f: f[0]), strict=True
        )
        return cls(np.array(masks), np.array(scores), linear)

    @property
    def probabilities(self) -> np.ndarray:
        weights = np.exp((self.scores.min() - self.scores) / 2)
        return weights / weights.sum()

    @property
    def inclusion(self) -> np.ndarray:
        return np.minimum(self.probabilities @ self.masks, 1.0)

    def averaged(self, free: np.ndarray, population: Population, rng: np.random.Generator) -> Population:
        """The `free` parameters' marginals over the structures that have them, by those ones' probabilities.

        The others' posteriors are those of the linear model. Only the columns mean anything, not the rows.
        """
        structures = Population(self.masks, -self.scores / 2).resampled_indices(
            rng, len(population.particles)
        )
        if (linear := self.linear) is None:
            return population
        particles, terms = population.particles.copy(), linear.objective.family.of_kind(*STRUCTURE)
        rng.shuffle(structures)
        for structure in np.unique(structures[structures > 0]):
            mask, rows = np.where(terms, self.masks[structure], linear.fit.free), structures == structure
            deviations = np.sqrt(linear.covariance(mask.tobytes()).diagonal())
            steps = rng.normal(0, deviations, (rows.sum(), len(deviations)))
            draws = linear.objective.coordinates.moved(linear.guess(mask.tobytes()).theta, steps, mask)
            shared = mask & free & linear.objective.family.of_kind(*STRUCTURE, "named")
            particles[np.ix_(rows, shared[free])] = draws[:, shared]
        return Population(particles, population.log_weights)
