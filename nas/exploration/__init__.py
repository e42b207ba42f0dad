"""Design-space exploration: sampling spaces at matched cost, and explaining what matters."""

# What a sample is judged by.
ERROR, SCORE, LATENCY = "error", "score", "latency"
