"""Choose an objective and a shrinkage: the gain on each reference of a table from the others.

python benchmarks/held_out_reference.py REFERENCE_RUN REFERENCE_RUN...
"""

import sys
from statistics import fmean

from adbic.cli.terminal import columns
from adbic_models.corrections.fitting import average, fit_table
from adbic_models.corrections.scores import Scores, incremental_mean, outcomes_by_state

SHRINKAGES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9)


def accuracy(scores: Scores) -> float:
    return incremental_mean([each.accuracy() for each in outcomes_by_state(scores)])


def gain(references: list[Scores], objective: str, shrinkage: float) -> float:
    tables = [fit_table(each, "adbic", objective, shrinkage) for each in references]
    return fmean(
        accuracy(held.corrected(average(tables[:index] + tables[index + 1 :]))) - accuracy(held)
        for index, held in enumerate(references)
    )


if __name__ == "__main__":
    loaded = [Scores.load(path) for path in sys.argv[1:]]
    rows = [
        (objective, *(gain(loaded, objective, each) for each in SHRINKAGES))
        for objective in ("likelihood", "accuracy")
    ]
    print(columns([("shrinkage", *SHRINKAGES), *rows]))
