"""The built-in teaching methods, and where each is. `jaxcur --help` reads this without NumPy."""

DEFAULT_METHOD = "auto"
EXPLORE = "explore"  # A teacher of `train` alone. It chooses tasks as `none` does.
# Raise this with any change to the default that can alter a result: it is in the keys of a store.
VERSION = 3
METHODS = {
    "auto": "auto:Auto",
    # The same method as `auto`, but `train` neither races nor explores with it.
    "frontier": "auto:Auto",
    "learnability": "learnability:Learnability",
    "progress": "progress:LearningProgress",
    "adr": "adr:Adr",
    "plr": "plr:Plr",
    "alp_gmm": "alp_gmm:AlpGmm",
    "currot": "currot:Currot",
    "promote": "promote:Promote",
    "doraemon": "doraemon:Doraemon",
    "bandit": "bandit:BetaBandit",
    "uniform": "method:Uniform",
    "none": "method:TargetOnly",
}
TEACHERS = (*METHODS, EXPLORE)
# The agents of a run of `train`: on the target alone, under a teacher, and imitating solutions.
PLAIN = "plain"
TAUGHT = "taught"
EXPLORING = "exploring"


def agent_of(teacher: str) -> str:
    """Returns the name of the only agent of a run that is no race."""
    return {"none": PLAIN, EXPLORE: EXPLORING}.get(teacher, TAUGHT)
