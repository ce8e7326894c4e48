"""Our own labeller, and what else is read from the features of both domains."""
