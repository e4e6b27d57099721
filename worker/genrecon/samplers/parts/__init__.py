"""What the samplers are built from: their protocol, schedules, dynamics, preconditioners and accept step."""
