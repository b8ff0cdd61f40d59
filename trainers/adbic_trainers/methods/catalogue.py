"""adbic's own methods and plug-ins. Each is declared here alone; its file holds only its maths."""

from dataclasses import replace
from typing import Any

from adbic_trainers.methods.description import Description, Plugin
from adbic_trainers.training.recipes import FIRST, Schedule

# In the order that they act. A method's name carries them: ft+init+l2+mc.
PLUGINS = {
    "bal": Plugin("balanced fine-tuning", "Castro et al. 2018", "needed", balances=True),
    "nem": Plugin("nearest exemplar mean", "Rebuffi et al. 2017", "needed", "nearest_mean"),
    "init": Plugin("initial weights", "Belouadah and Popescu 2020", layer="initial_weights"),
    "std": Plugin("standardised weights", "Belouadah et al. 2020", layer="standardised"),
    "l2": Plugin("weights of unit length", "Belouadah et al. 2021", layer="l2_normalised"),
    "mc": Plugin("mean calibration", "Belouadah and Popescu 2019", layer="mean_calibrated"),
    "th": Plugin("threshold calibration", "Buda et al. 2018", "needed", "thresholded", True),
    "adbic": Plugin("adBiC, fitted on the memory", "Slim et al. 2022", "needed", "on_memory", True),
}
SIW = ("init", "std", "mc")

_HERE = "adbic_trainers.methods"
_PLAIN = f"{_HERE}.base:Method"
_FINE_TUNING = f"{_HERE}.ft:FineTuning"
_PAPER_LUCIR = Schedule(160, 0.1, milestones=(80 / 160, 120 / 160))
# The thesis's rate of 1.0 and decay of 1e-5 are for a loss averaged over 100 outputs; ours sums.
_PAPER_LWF = Schedule(70, 0.01, 1e-3, milestones=(20 / 70, 30 / 70, 40 / 70, 50 / 70), decay=0.2)

DEFAULT = Description(
    "anchored",
    f"{_HERE}.anchored:Anchored",
    "adbic's own",
    stores="patch axes and centres",
    memory="no",
    anchors="moments",
    bias="realigned",
    schedules={"cpu": (FIRST, Schedule(3, 0.05, least_steps=50))},
)
# Pretrained features never change, so learning in steps equals learning at once.
PRETRAINED_DEFAULT = Description(
    "frozen",
    _PLAIN,
    "after Hayes and Kanan 2020",
    memory="no",
    bias="realigned",
    trains_first=False,
    trains_later=False,
    least_temperature=1.0,
)
UPPER_BOUND = Description(
    "joint", _PLAIN, "the upper bound", memory="no", bias="none", needs_old_images=True
)

# Methods that train as ft does, and read its network out differently.
_READ_OUT = Description("", _FINE_TUNING, stores="initial weights", trains_as="ft")
_SELF_CORRECTING: Any = {"memory": "needed", "bias": "corrected", "trains_as": "ft"}
_SIW = tuple(PLUGINS[name] for name in SIW)

BUILT_IN = [
    DEFAULT,
    PRETRAINED_DEFAULT,
    Description("ft", _FINE_TUNING, "the baseline", "initial weights", takes_plugins=True),
    replace(_READ_OUT, name="ftplus", paper="Masana et al. 2021", plugins=(PLUGINS["init"],)),
    replace(_READ_OUT, name="siw", paper="Belouadah et al. 2020", plugins=_SIW),
    Description(
        "lwf",
        f"{_HERE}.lwf:Lwf",
        "Li and Hoiem 2016",
        "initial weights",
        least_temperature=2.5,
        schedules={"paper": (_PAPER_LWF, _PAPER_LWF)},
        takes_plugins=True,
    ),
    Description(
        "lucir",
        f"{_HERE}.lucir:Lucir",
        "Hou et al. 2019",
        head="cosine",
        schedules={"paper": (_PAPER_LUCIR, _PAPER_LUCIR)},
    ),
    Description(
        "fr", f"{_HERE}.fr:FixedRepresentation", "Rebuffi et al. 2017", moves_features=False
    ),
    Description(
        "deesil",
        f"{_HERE}.deesil:Deesil",
        "Belouadah and Popescu 2018",
        "an SVM a class",
        trains_later=False,
    ),
    Description(
        "slda", _PLAIN, "Hayes and Kanan 2020", memory="no", bias="realigned", trains_later=False
    ),
    Description(
        "remind",
        f"{_HERE}.remind:Remind",
        "Hayes et al. 2020",
        "a codebook, with memory",
        memory_holds="compressed features of images",
        # It replays four old maps for each new image, and its paper makes a single pass.
        schedules={"cpu": (FIRST, Schedule(2, 0.05, least_steps=30))},
    ),
    Description(
        "icarl",
        f"{_HERE}.icarl:Icarl",
        "Rebuffi et al. 2017",
        memory="needed",
        plugins=(PLUGINS["nem"],),
    ),
    Description(
        "bic", f"{_HERE}.bic:Bic", "Wu et al. 2019", "alpha and beta", "needed", bias="corrected"
    ),
    Description(
        "il2m",
        f"{_HERE}.il2m:Il2m",
        "Belouadah and Popescu 2019",
        "mean scores",
        **_SELF_CORRECTING,
    ),
    Description(
        "scail",
        f"{_HERE}.scail:Scail",
        "Belouadah and Popescu 2020",
        "initial weights",
        **_SELF_CORRECTING,
    ),
    UPPER_BOUND,
]
