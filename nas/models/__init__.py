"""What the names of networks, trained models and spaces mean."""
