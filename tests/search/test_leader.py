import math
import random

from jaxcur.search.algorithms.leader import Leader
from jaxcur.search.space import Space

SPACE = Space(("a", "b", "c"), 2)


def test_the_leader_is_what_sorting_all_contenders_gives():
    rng, curricula = random.Random(0), list(SPACE.curricula())
    means, counts, leaders = {}, dict.fromkeys(curricula, 0), set()
    leader = Leader(SPACE, means)
    for curriculum in rng.choices(curricula, weights=range(3, 13), k=500):
        means[curriculum] = rng.choice([0, 1, 1, 2, 3, -math.inf, math.nan])
        counts[curriculum] += 1
        contenders = {c: means[c] for c in means if 2 * counts[c] >= max(counts.values())}
        expected = SPACE.ranked(contenders)[0] if curriculum in contenders else None
        assert leader.after_trial(curriculum, counts[curriculum]) == expected
        leaders.add(expected)
    assert None in leaders and len(leaders) > 3
