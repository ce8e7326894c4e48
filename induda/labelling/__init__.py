"""Our own labeller, and what else is read from the features of both domains."""

# In `taught`, beside the classes' numbers
UNTAUGHT = -1
NO_CLASS = -2  # a person said "none of these"
