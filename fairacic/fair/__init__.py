"""FAIR: the variables whose relation to the target holds across environments."""
