"""Design-space exploration: sampling spaces at matched cost, and explaining what matters."""

# A sample is judged by one of these.
ERROR, SCORE, LATENCY = "error", "score", "latency"
