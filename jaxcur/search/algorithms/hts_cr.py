"""HTS-CR (Foglino, Christakou, Luna Gutierrez and Leonetti, IJCAI 2019), with single tasks added.

Pairs show which tasks make good starts and ends. Longer curricula come from ever more of those.
"""

import collections
import itertools

from jaxcur.search.algorithms.problem import Problem


def hts_cr(problem: Problem) -> None:
    space = problem.space
    singles = space.extensions(())
    problem.evaluate(singles)
    pairs = [pair for single in singles for pair in space.extensions(single)]
    problem.evaluate(pairs)
    head_score: collections.Counter[str] = collections.Counter()
    tail_score: collections.Counter[str] = collections.Counter()
    for rank, (head, tail) in enumerate(problem.ranked(pairs)):
        head_score[head] += rank
        tail_score[tail] += rank
    heads = sorted(problem.tasks, key=head_score.__getitem__)
    tails = sorted(problem.tasks, key=tail_score.__getitem__)

    for total in range(3, 2 * len(problem.tasks) + 1):
        best_heads, best_tails = heads[: (total + 1) // 2], tails[: total // 2]
        pool = list(dict.fromkeys(best_heads + best_tails))
        for length in range(3, problem.max_length + 1):
            candidates = (
                (head, *middle, tail)
                for head, tail in itertools.product(best_heads, best_tails)
                if tail in space.next_stages([head])
                for middle in space.continuations((head, tail), length - 2, pool)
            )
            problem.evaluate(itertools.islice(candidates, problem.budget))
