"""What every source works with: the study's inputs, the open run, and the executor of trainings."""
