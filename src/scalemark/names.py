"""Normalises the names of models, precisions and GPUs. No other code takes a card's name apart."""

import functools
import itertools
import re
from collections.abc import Iterable

_MODELS = {
    "alexnetowt": "alexnet",  # torchvision's AlexNet is the "one weird trick" variant
    "inception3": "inception_v3",
    "inceptionv3": "inception_v3",
    "inception4": "inception_v4",
    "inceptionv4": "inception_v4",
    "inceptionv1": "googlenet",
    "vitb16": "vit_b_16",
    "llamatiny": "llama_tiny",
    "llama400m": "llama_400m",
    "llama1b": "llama_1b",
    "llama8b": "llama_8b",
    "llama70b": "llama_70b",
}
_PRECISIONS = {
    "fp32": ("float32", "float", "single", "f32", "32"),
    "fp16": ("float16", "half", "amp", "mixed", "mixedprecision", "mixedfloat16", "ampfp16", "fp16amp", "f16", "16"),
    "bf16": ("bfloat16", "mixedbfloat16", "ampbf16", "bf16amp"),
    "tf32": ("tensorfloat32",),
}
_FILLER = {"nvidia", "tesla", "geforce", "gpu", "generation", "with", "design", "tensor", "core"}
# Words that a name may omit and still mean the same chip: brand, form factor and memory.
_OPTIONAL_WORD = re.compile(r"amd|instinct|radeon|intel|quadro|rtx|gtx|sxm|pcie|nvl|dgxs|fhhl|\d+gb|hbm\w*")
_KNOWN_CHIP = re.compile(
    r"[km]80|m[46]0|p4|p40|[pvahb]100|v100s|t4|a2|a10g?|a16|a[34]0|[ah]800|l4|l20|l40s?|h20|g?h200|g?b[23]00|a[2-6][05]00"
    r"|mi\d+[ax]?|[1-6]0[5-9]0|[2-8][05]00|titan|xp?|v|ti|super|ada|pro|blackwell|server|workstation|edition|max|q|3e|cpu"
)
_FORM_FACTORS = {"sxm", "pcie", "nvl"}
_BARE_SXM = {"h200", "h800"}
_SXM_SYSTEMS = {"hgx", "dgx", "nvlink"}
_LINK_WORD = re.compile(r"sxm|pcie|nvl|nvlink|gen|(gen|x)?\d+(gb)?")
_SIZES_GB = {"p100": (12, 16), "v100": (16, 32), "a100": (40, 80), "a800": (40, 80)}  # of chips that come in several
# The memory of cards whose driver leaves it out of their name.
_UNSTATED_GB = {"H100 PCIe": 80, "H100 NVL": 94, "H200": 141, "H200 NVL": 141, "L40S": 48, "L40": 48, "L4": 24}
_MEMORY_HEADING = re.compile(r"(gpu_)?vram(_per_gpu|_gpu)?(_gi?b)?|((gpu|card)_(mem|ram|memory)|memory|hbm)(_gi?b)?")
_FORM_HEADING = re.compile(r"(gpu_)?(form(_?factor)?|variant|socket|interface|board|type)")
_SEVERAL_FORMS = {"p100", "v100", "a100", "a800", "h100", "h800", "h200"}  # chips whose speed depends on the board


def model(name: str) -> str:
    """An unknown name is kept, in lower case. package.module:function is Python, so it keeps its case."""
    if re.fullmatch(r"(?!timm:)[\w.]+:[\w./-]+", name.strip(), re.IGNORECASE):
        return name.strip()
    key = _alphanumeric(name)
    if depth := re.fullmatch(r"(?:resnet|rn)(18|34|50|101|152)(v15)?", key):
        return f"resnet{depth[1]}"
    if re.fullmatch(r"(resnet|vgg|densenet)\d+|alexnet|googlenet", key):
        return key
    if re.fullmatch(r"efficientnetb\d", key):
        return f"efficientnet_{key[-2:]}"
    return _MODELS.get(key, name.strip().lower())


def precision(name: str) -> str:
    key = _alphanumeric(name)
    return next((ours for ours, theirs in _PRECISIONS.items() if key in (ours, *theirs)), name.strip().lower())


def is_precision(name: str) -> bool:
    """False for spellings that may mean something else out of context, such as "single" and "16"."""
    return re.fullmatch(r"(fp|bf|tf|b?float)(8|16|32)|amp|mixedprecision", _alphanumeric(name)) is not None


@functools.lru_cache(4096)
def card_words(name: str) -> frozenset[str]:
    """NVIDIA A100-SXM4-80GB gives a100, sxm and 80gb."""
    text = re.sub(r"(\d+)\s*gi?b\b|\b(\d+)g\b", r"\1\2gb", name.lower().replace("pci-e", "pcie").replace("_", " "))
    text = re.sub(r"(?<=[rg]tx)(?=a?\d)|(?<=\d{4})(?=ti\b|super\b|ada\b)|(?<=\d)(?=sxm|pcie|nvl)", " ", text)
    text = re.sub(r"\ba(?=\d{4} ada\b)", "", text)  # the RTX 6000 Ada is often written "A6000 Ada"
    words = {re.sub(r"^sxm\d$", "sxm", word) for word in re.findall(r"\w+", text)} - _FILLER
    if words & _SXM_SYSTEMS and any(map(_KNOWN_CHIP.fullmatch, words)):
        words = words - _SXM_SYSTEMS | ({"sxm"} if words & _SEVERAL_FORMS and not words & _FORM_FACTORS else set())
    # The NVIDIA driver names its SXM boards "H100 80GB HBM3", "H200" and "H800".
    if {"h100", "hbm3"} <= words or (words & _BARE_SXM and not words & _FORM_FACTORS):
        words = words - {"hbm3"} | {"sxm"}
    return frozenset(words)


def names_card(typed: str, device: str) -> bool:
    """Whether what a user typed, such as "h100 sxm", matches this device. "A10" is not an A100."""
    wanted, words = card_words(typed), card_words(device)
    if wanted & _BARE_SXM and not set(re.findall(r"[a-z]+", typed.lower())) & _FORM_FACTORS:
        wanted -= {"sxm"}
    matches = bool(wanted) and wanted <= words and all(map(_OPTIONAL_WORD.fullmatch, words - wanted))
    return matches or typed.strip().lower() == device.lower() or (wanted == {"cpu"} and device.startswith("CPU"))


@functools.lru_cache(4096)
def chip(name: str) -> frozenset[str]:
    """The words that all variants of a card share: its name without brand, form factor and memory."""
    return frozenset(word for word in card_words(name) if not _OPTIONAL_WORD.fullmatch(word))


def counted_card(text: str) -> tuple[int | None, str]:
    """Splits "8xA100", "A100 x8", "A100 (x8)" or "A100:8" into 8 and "A100". The count is None if there is none."""
    times = r"\s*[x*\N{MULTIPLICATION SIGN}]\s*"
    for pattern in (
        rf"(?P<n>\d{{1,6}}){times}(?P<card>.+)",
        rf"(?P<card>.+?)(?<![rg]t)(?:{times}|:)(?P<n>\d{{1,6}})",
        rf"(?P<card>.+?) ?\({times}(?P<n>\d{{1,6}})\)",
        rf"(?P<card>.+?) ?\((?P<n>\d{{1,6}})(?:{times}|[- ]GPUs?)\)",
        r"(?P<card>.+?),? (?P<n>\d\d?)(?:-GPU|-way| GPUs)",
        r"(?P<n>\d\d?)(?:-GPU|-way) (?P<card>.+)",
    ):
        if match := re.fullmatch(pattern, text.strip(), re.IGNORECASE):
            return int(match["n"]), match["card"]
    return None, text.strip()


def is_server(name: str) -> bool:
    """Whether it names a machine or a board of several GPUs, as "DGX H100" does."""
    return re.search(r"\b[dh]gx\b|nvl ?(36|72)", name, re.IGNORECASE) is not None


def with_variant(card: str, heading: str, cell: str, gpus: int = 1) -> str:
    """Adds the memory or form factor in a table's cell, if the card comes in several and its name does not say."""
    words, size = card_words(card), re.fullmatch(r"(\d{1,5})(\.0)? ?(gi?b?)?( hbm\w*)?", cell, re.IGNORECASE)
    if size and _MEMORY_HEADING.fullmatch(heading) and not _memory(card):
        sizes = (gb for word in words for gb in _SIZES_GB.get(word, ()) if int(size[1]) in (gb, gb * gpus))
        return next((f"{card} {gb}GB" for gb in sizes), card)
    is_form = _FORM_HEADING.fullmatch(heading) and len(card_words(cell)) == 1 and card_words(cell) <= _FORM_FACTORS
    is_open = words & _SEVERAL_FORMS and not re.search("|".join(_FORM_FACTORS), card.lower())
    return f"{card} {cell}" if is_form and is_open else card


def with_memory(device: str) -> str:
    """NVIDIA H100 PCIe gives NVIDIA H100 PCIe 80GB, as a vendor would write it."""
    return next((f"{device} {gb}GB" for card, gb in _UNSTATED_GB.items() if same_name(card, device)), device)


def variant_words(card: str, text: str, *, is_name: bool = False) -> frozenset[str]:
    """The form factors and memory sizes, such as pcie and 40gb, that the text gives a card whose name leaves them open.

    Drives and NICs have both too, so a word counts only beside the card's name, "GPU" or "card".
    A form factor also counts alone, as in "PCIe Gen5 x16", or anywhere in a name."""
    sizes = set() if _memory(card) else {f"{gb}gb" for word in chip(card) for gb in _SIZES_GB.get(word, ())}
    forms = set() if _FORM_FACTORS.intersection(_plain_words(card)) else _FORM_FACTORS
    subjects = chip(card) | {"gpu", "gpus", "card", "cards", "version", "variant"}
    words = _plain_words(text)
    found = forms.intersection(words) if is_name or all(map(_LINK_WORD.fullmatch, words)) else set()
    for _, group in itertools.groupby(words, lambda word: word in subjects or bool(_OPTIONAL_WORD.fullmatch(word))):
        if (phrase := set(group)) & subjects:
            found |= phrase & (forms | sizes)
    return frozenset(found)


def is_variant(device: str, words: frozenset[str]) -> bool:
    """Whether nothing in the device's name contradicts these variant_words."""
    own, forms = card_words(device), words & _FORM_FACTORS
    sizes, size = words - forms, _memory(device)
    return (not forms or not own & _FORM_FACTORS or bool(own & forms)) and (not sizes or not size or size in sizes)


def _plain_words(text: str) -> list[str]:
    """The lower-case words in order. Commas, semicolons and plus signs are kept, since they end a phrase."""
    text = re.sub(r"(?<=\d) ?g(i?b)?(?![a-z])", "gb", text[:2000].lower().replace("pci-e", "pcie"))
    return [re.sub(r"^(sxm\d|[hd]gx)$", "sxm", word) for word in re.findall(r"[a-z0-9]+|[,;+]", text)]


def is_known_card(name: str) -> bool:
    """False for a misspelling such as H1000, a choice such as H100/H200, and a card newer than this list."""
    return not re.search(r"[/,|]| or ", name) and bool(chip(name)) and all(map(_KNOWN_CHIP.fullmatch, chip(name)))


def same_card(a: str, b: str) -> bool:
    """Whether one name is the other, or a shorter form of it."""
    return names_card(a, b) or names_card(b, a)


def same_name(a: str, b: str) -> bool:
    """Whether they differ only in spelling, as "h100" and "NVIDIA H100" do."""
    return card_words(a) == card_words(b)


def is_more_specific(name: str, than: str) -> bool:
    return card_words(name) > card_words(than)


def is_for(card: str | None, device: str | None) -> bool:
    """Whether a figure that is stated for this card applies to the device. An unknown name on either side does."""
    return not card or not device or names_card(card, device)


def most_specific(listed: Iterable[str], device: str) -> list[str]:
    """Of the listed names that match the device, those that say most about it."""
    matches = [name for name in listed if names_card(name, device)]
    most_words = max((len(card_words(name)) for name in matches), default=0)
    return [name for name in matches if len(card_words(name)) == most_words]


def matches_pattern(pattern: str, device: str) -> bool:
    """For a profile, whose regular expression is searched for in the name that the driver reports."""
    return re.search(pattern, device, re.IGNORECASE) is not None


def is_slice(device: str) -> bool:
    """Whether it is a part of a card: a MIG slice, or a vGPU such as "GRID A100-4C" or "NVIDIA L40S-24Q"."""
    return re.search(r" MIG |-\d+[ABCQ]$", device) is not None


def is_mixed(device: str) -> bool:
    """Whether a run's device is several kinds of card."""
    return " + " in device


def other_form(ours: str, theirs: str) -> bool:
    """Whether ours names a form factor, and theirs has another or does not say."""
    our_form, their_form = (card_words(name) & {*_FORM_FACTORS, "dgxs", "fhhl"} for name in (ours, theirs))
    our_version, their_version = (re.findall(r"sxm[23]", name.lower()) for name in (ours, theirs))  # 300 W or 350 W
    other_version = our_version and their_version and our_version != their_version
    return bool(chip(ours) & _SEVERAL_FORMS and our_form and (our_form != their_form or other_version))


def other_memory(ours: str, theirs: str) -> bool:
    our_size, their_size = _memory(ours), _memory(theirs)
    return bool(our_size and their_size and our_size != their_size)


def without_brand(device: str) -> str:
    return re.sub(r"^(NVIDIA )?(Tesla |GeForce )?(?=.)", "", device)


def _memory(card: str) -> str | None:
    words = card_words(card)
    return next((word for word in sorted(words) if word.endswith("gb")), "80gb" if "h100" in words else None)


def _alphanumeric(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
