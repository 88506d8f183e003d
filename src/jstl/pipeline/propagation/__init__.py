"""The stage in which the pile teaches the classifier. docs/propagation.md describes it.

The labels spread over a graph of neighbours, and a softmax (the student) learns the result.
"""
