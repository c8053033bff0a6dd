"""What a learner needs of the machine. None of it changes which agents train, or on what."""

import dataclasses
from collections.abc import Callable, Sequence

from jaxcur.envs.task import Task
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.limits import Needs

AgentCount = Callable[[Plan | WholeStage], int]
MemoryEstimate = Callable[[Sequence[Task], int], Needs]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resources:
    """Tells the scheduler which workers to use, and how to cut the work into jobs.

    The record is read before a device is chosen. So whatever depends on the thread's device, or is
    slow to work out, is a function.

    Attributes:
      holds_gil: Whether training needs processes rather than threads to use several cores.
      uses_accelerator: Whether the learner can train on JAX's accelerator.
      jobs_for_a_card: How many jobs may use one GPU at the same time.
      batches_runs: Whether several runs of one stage should always share a session. If not, they
        share one only where they train side by side.
      runs_side_by_side: Returns how many runs, in any tasks, can share one call to the device
        through `xla/dynamic_batching.py`.
      job_size: Returns how many agents with this plan a worker should take at once.
      agents_worth_a_card: Returns how many agents with this plan must train at once for a GPU to
        beat a CPU with many cores.
      memory_needs: `memory_needs(stages, length)` estimates the bytes that one agent takes to
        train for `length` in the last of the tasks `stages`, after the others.
    """

    holds_gil: bool = False
    uses_accelerator: bool = True
    jobs_for_a_card: int = 1
    batches_runs: bool = True
    runs_side_by_side: Callable[[], int] = lambda: 1
    job_size: AgentCount = lambda plan: 1
    agents_worth_a_card: AgentCount = lambda plan: 1
    memory_needs: MemoryEstimate = lambda stages, length: {}
