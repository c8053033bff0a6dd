"""Sizes past which input is refused at once. docs/reference/limits.md lists them for users."""

from jaxcur.errors import InputError

FILE_BYTES = 10_000_000
DEMO_BYTES = 200_000_000
TASKS = 500
FAMILY_AXES = 32  # In one task.
NESTED_AXES = 512
ITEMS = 16_000_000  # Float32 holds each index.
LISTED_FAMILY = 1_000_000  # For a teacher that keeps numbers for each task.
PROPOSALS = 10_000_000
TRAINING_RUNS = 10_000
STAGES = 1000
DURATION = 10
TASK_STEPS = 2_000_000_000
PHASES = 10_000
LEVELS = 100_000
MINIGRID_SIDE = 64
MINIGRID_VIEW = 29  # A row of the view is a bit mask.
MAP_SIDE = 400
BLOCKS = 100
STEPS_PER_EPISODE = 100_000
TILINGS = 64
TRIALS = 100_000
TRIAL_EPISODES = 20_000_000
EXHAUSTIVE_CURRICULA = 2_000_000
SEARCH_CURRICULA = 2_000_000
CURRICULUM_TRIALS = 40_000_000
WORKERS = 1024
SURROGATE_LENGTH = 100
STORED_AGENT_MEGABYTES = 1000


def enforce(amount: int, limit: int, what: str, advice: str) -> None:
    """Raises an `InputError` if `amount` is over `limit`. `what` is a plural, such as "tasks"."""
    if amount > limit:
        # Counts of curricula can pass the range of a float.
        shown = f"{amount:,}" if amount < 10**15 else f"about 10^{len(str(amount)) - 1}"
        raise InputError(f"{shown} {what} is over the limit of {limit:,}; {advice}")
