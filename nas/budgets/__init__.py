"""Hard limits on cost, and the units they are written in."""
