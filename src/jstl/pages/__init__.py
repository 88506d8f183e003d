"""Self-contained HTML pages: one to label examples, and a report on a model."""
