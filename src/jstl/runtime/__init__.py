"""Host work that every layer needs: memory, devices, processes, files and argument checks."""
