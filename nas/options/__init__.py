"""The commands' options: declaring them once, reading them from a study file, and checking them."""
