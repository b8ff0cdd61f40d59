"""The HTML report: what a correction did to one or more runs."""
