"""Maximum likelihood and the two posterior engines."""
