"""The methods, by name. Each is loaded on use, so that listing them needs no torch."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from adbic_runtime.errors import AdbicError

if TYPE_CHECKING:
    from adbic_trainers.methods.base import Method


class Entry(NamedTuple):
    where: str
    memory: str  # whether it takes --memory: no, optional or needed
    stores: str  # beside the network and the class statistics
    paper: str


class Plugin(NamedTuple):
    memory: str
    gives: str
    paper: str


METHODS = {
    "anchored": Entry("anchored:Anchored", "no", "patch centres", "adbic's own"),
    "frozen": Entry("frozen:Frozen", "no", "nothing", "after Hayes and Kanan 2020"),
    "ft": Entry("ft:FineTuning", "optional", "initial weights", "the baseline"),
    "ftplus": Entry("ft:FineTuningPlus", "optional", "initial weights", "Masana et al. 2021"),
    "siw": Entry("ft:Siw", "optional", "initial weights", "Belouadah et al. 2020"),
    "lwf": Entry("lwf:Lwf", "optional", "initial weights", "Li and Hoiem 2016"),
    "lucir": Entry("lucir:Lucir", "optional", "nothing", "Hou et al. 2019"),
    "fr": Entry("fr:FixedRepresentation", "optional", "nothing", "Rebuffi et al. 2017"),
    "deesil": Entry("deesil:Deesil", "optional", "an SVM a class", "Belouadah and Popescu 2018"),
    "slda": Entry("frozen:Slda", "no", "nothing", "Hayes and Kanan 2020"),
    "remind": Entry("remind:Remind", "optional", "a codebook, with memory", "Hayes et al. 2020"),
    "icarl": Entry("icarl:Icarl", "needed", "nothing", "Rebuffi et al. 2017"),
    "bic": Entry("bic:Bic", "needed", "alpha and beta", "Wu et al. 2019"),
    "il2m": Entry("il2m:Il2m", "needed", "mean scores", "Belouadah and Popescu 2019"),
    "scail": Entry("scail:Scail", "needed", "initial weights", "Belouadah and Popescu 2020"),
    "joint": Entry("joint:Joint", "no", "nothing", "the upper bound"),
}
DEFAULT_METHOD = "anchored"
PRETRAINED_METHOD = "frozen"

# In the order that they act. A method's name carries them: ft+init+l2+mc.
PLUGINS = {
    "bal": Plugin("needed", "balanced fine-tuning", "Castro et al. 2018"),
    "nem": Plugin("needed", "nearest exemplar mean", "Rebuffi et al. 2017"),
    "init": Plugin("optional", "initial weights", "Belouadah and Popescu 2020"),
    "std": Plugin("optional", "standardised weights", "Belouadah et al. 2020"),
    "l2": Plugin("optional", "weights of unit length", "Belouadah et al. 2021"),
    "mc": Plugin("optional", "mean calibration", "Belouadah and Popescu 2019"),
    "th": Plugin("needed", "threshold calibration", "Buda et al. 2018"),
    "adbic": Plugin("needed", "adBiC, fitted on the memory", "Slim et al. 2022"),
}
SIW = ("init", "std", "mc")
TAKE_PLUGINS = ("ft", "lwf")


def parse(name: str) -> tuple[str, tuple[str, ...]]:
    """A method and its plug-ins, in the order that they act."""
    base, *given = name.lower().split("+")
    if base not in METHODS:
        raise AdbicError(f"unknown method {base}: use one of {', '.join(METHODS)}")
    if given and base not in TAKE_PLUGINS:
        raise AdbicError(f"{name}: only {' and '.join(TAKE_PLUGINS)} take plug-ins")
    asked = {part for each in given for part in (SIW if each == "siw" else [each])}
    for unknown in sorted(asked - PLUGINS.keys()):
        raise AdbicError(f"{name}: unknown plug-in '{unknown}': use siw, {', '.join(PLUGINS)}")
    if "nem" in asked and asked - {"nem", "bal"}:
        raise AdbicError(f"{name}: nem replaces the last layer, so it stacks only with bal")
    return base, tuple(each for each in PLUGINS if each in asked)


def canonical(name: str) -> str:
    base, plugins = parse(name)
    return "+".join([base, *plugins]).replace("+".join(SIW), "siw")


def memory_rule(name: str) -> str:
    base, plugins = parse(name)
    needed = any(PLUGINS[each].memory == "needed" for each in plugins)
    return "needed" if needed else METHODS[base].memory


def method_class(name: str) -> "type[Method]":
    base, plugins = parse(name)
    found: type[Method] = resolve_name(f"{__name__}.{METHODS[base].where}")
    return type(name, (found,), {"plugins": plugins}) if plugins else found


def training_of(name: str) -> tuple[str, bool]:
    """Methods that share this train alike, so that one's run can be read out as another."""
    kind = method_class(name)
    return kind.training, "bal" in kind.plugins
