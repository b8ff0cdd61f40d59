"""Whole data sets in states: runs, references, surveys and the thesis's analysis."""
