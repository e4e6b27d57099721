"""The inverse problem on the device: operators, the energy, refinement and diagnostics."""
