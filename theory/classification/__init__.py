"""Maximum-margin classification."""
