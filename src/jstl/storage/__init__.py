"""Saves and loads Models. `runtime.files` has the container that they share with checkpoints."""
