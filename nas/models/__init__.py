"""What the names of networks and spaces mean."""
