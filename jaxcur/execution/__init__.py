"""Curricula in, results out: keys, the schedule, jobs and workers."""
