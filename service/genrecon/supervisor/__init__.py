"""Runs Redis, the API and workers as child processes, and keeps them running."""
