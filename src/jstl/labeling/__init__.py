"""What to label next, and which labels to check. docs/labeling.md has the loop."""
