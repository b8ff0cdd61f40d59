"""Reading what earlier releases stored: checkpoints 1 to 3, and learnable models 1."""

import hashlib
from typing import Any

import numpy as np

from adbic_models.heads.calibration import evidence_for, image_weight
from adbic_models.heads.imported import ImportedHead
from adbic_models.heads.statistics import TEMPERATURE
from adbic_models.ledger import REMOVED, Ledger, entries_of
from adbic_models.readout import Readout
from adbic_runtime.bias import bias_of_released
from adbic_runtime.table import UNKNOWN_STATE

_STATE_NOTES = "mean_top_score", "mean_top_probability"


def upgrade_checkpoint(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] >= 4:
        return stored
    stored = _to_version_3(stored) if stored["format_version"] < 3 else stored
    weights, trainable = stored["weights"], bool(stored["recipe"])
    unused = () if trainable else ("head.weights.", "head.biases.")
    weights = {key: each for key, each in weights.items() if not key.startswith(unused)}
    backbone = {"last_layer": stored["head"], "trainable": trainable, "weights": weights}
    return stored | backbone | upgrade_model(stored)


def upgrade_model(stored: dict[str, Any], quantised: bool = False) -> dict[str, Any]:
    """The head and ledger of checkpoint 3 or learnable model 1."""
    names, prints = [name for each in stored["groups"] for name in each], stored["fingerprints"]
    entries = entries_of(prints.get("hashes", []), prints.get("labels", 0))
    # These files do not say which features were counted, nor what the network was trained on.
    entries["signature"] = np.inf if quantised else np.nan
    entries["trained"] = bool(stored["statistics"]) and stored["method"] != "frozen"
    counts = -np.bincount(entries["label"], minlength=len(names))
    head: dict[str, Any]
    if statistics := stored["statistics"]:
        weight, imported = image_weight(statistics["counts"]), 0
        if statistics.get("evidence") is not None:
            statistics = statistics | {"evidence": weight * statistics["evidence"]}
        head = {"kind": "gaussian", "statistics": statistics, "bias_status": stored["bias"]}
        if stored["bias"] != "realigned":
            head |= {"kind": "trained", "layer": stored["readout"]}
        counts += statistics["counts"]
    elif statistics := dict(stored.get("inheritance") or {}):
        layer = {key: statistics.pop(key) for key in ("weight", "bias")}
        guessed, imported = entries_of(statistics.pop("unlabelled"), REMOVED), len(layer["bias"])
        guessed["residue"] = True  # Their labels were not kept.
        entries = np.concatenate([guessed[~np.isin(guessed["hash"], entries["hash"])], entries])
        head = {key: statistics.pop(key) for key in ("columns", "rivals")} | {
            "kind": "imported",
            "statistics": statistics,
            "bias_status": stored["bias"],
            "layer": layer | {"normalize": True},
            "mean_row": {key: 0 * each[:1] for key, each in layer.items()},
        }
        counts[head["columns"]] += statistics["counts"]
    else:
        head = ImportedHead.of(Readout(**stored["readout"]), stored["bias"]).to_stored()
        imported = len(names)
    unrecorded = {n: int(counts[at]) for at, n in enumerate(names) if counts[at] or at < imported}
    # Models that parted before classes had ids must still agree on them.
    origins = {hashlib.sha256(ascii(name).encode()).hexdigest()[:12]: name for name in names}
    ledger = Ledger(
        stored["groups"], entries, unrecorded, dict(origins), [], stored["removed_states"]
    )
    ledger = ledger.record("upgrade", len(entries), (), stored["readout"]["weight"].tobytes())
    return {"head": head, "ledger": ledger.to_stored()}


def _to_version_3(stored: dict[str, Any]) -> dict[str, Any]:
    notes, statistics = stored["notes"], stored["statistics"]
    if statistics:
        statistics = statistics | {
            "least_temperature": min(statistics["temperature"], TEMPERATURE),
            "evidence": evidence_for(statistics["counts"], statistics["temperature"]),
        }
    anchored = stored["head"] == "anchored"
    return stored | {
        "head": "linear" if anchored else stored["head"],
        "anchors": "patches" if anchored else None,
        "bias": bias_of_released(stored["method"]),
        "statistics": statistics,
        "class_notes": {key: note for key, note in notes.items() if key not in _STATE_NOTES},
        "state_notes": {key: note for key, note in notes.items() if key in _STATE_NOTES},
        "memory": stored.get("memory"),
        "removed_states": [UNKNOWN_STATE] * stored.get("removed_states", 0),
        "fingerprints": {},
        "own_weights": False,
    }
