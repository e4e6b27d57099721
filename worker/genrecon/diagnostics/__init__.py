"""Whether a result can be trusted: the chains' health, the fit to y, and the declared conventions."""
