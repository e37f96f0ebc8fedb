"""The prior, the noise and ψ*, estimated from a data set."""
