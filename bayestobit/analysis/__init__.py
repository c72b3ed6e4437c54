"""Expected values, effects, sensitivity, checks and tests."""
