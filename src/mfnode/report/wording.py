"""Numbers, names and symbols as a reader sees them. Each function takes plain text, which may be a user's."""

import math
import re
from collections.abc import Callable, Iterable

# What the report calls the keys of a spec
KEYS = {
    "training.sigma": "noise σ",
    "prior.kappa": "convexity κ",
    "network.horizon": "depth T",
    "network.layers": "layers n",
    "data.samples": "samples N₁",
    "network.particles": "particles N₂",
    "training.step": "step h",
    "training.time": "training time S",
    "training.scheme": "scheme",
    "problem.dim": "dimension d",
    "replicates": "replicates",
}
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# A power as in J^σ, h^2 and e^(−λS), or an index as in X_T
_SCRIPT = re.compile(
    r"(?<=[^\s^_])\^(?:\(((?:[^\W_]|[−+,⋆*/.])+)\)|(\d+\.\d+|[^\W_]+|[∞⋆*]))"
    r"|(?<=\b\w)_([^\W_])\b"
)


def power_of_ten(exponent: int) -> str:
    return "10" + str(exponent).translate(_SUPERSCRIPTS)


def number(value: float, digits: int = 3) -> str:
    """A number to so many significant digits, with a true minus sign. One that is not known is a dash."""
    if math.isnan(value):
        return "–"
    if 10**digits <= abs(float(f"{value:.{digits}g}")) < 10**6:
        return f"{value:.0f}".replace("-", "−")
    mantissa, _, exponent = f"{value + 0:.{digits}g}".replace("inf", "∞").partition("e")
    return mantissa.replace("-", "−") + (f"×{power_of_ten(int(exponent))}" if exponent else "")


def with_error(value: float, error: float) -> str:
    """A value to the second digit of its error."""
    if not 0 < error < math.inf or not math.isfinite(value):
        return number(value, 4)
    decimals = 1 - math.floor(math.log10(error))
    if -4 <= decimals <= 5 and abs(value) < 1e6:
        return f"{value:.{max(0, decimals)}f} ± {error:.{max(0, decimals)}f}".replace("-", "−")
    digits = 1 + decimals + math.floor(math.log10(abs(value) or error))
    return f"{number(value, min(6, max(1, digits)))} ± {number(error, 2)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def joined(items: Iterable[str]) -> str:
    """`a, b and c`, with no item twice."""
    *others, last = list(dict.fromkeys(items)) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def cited(sources: Iterable[str]) -> str:
    """Results of the paper in order, as in `Theorems 3 and 7, Lemma 20`."""
    numbered: dict[str, list[str]] = {}
    for source in sorted(set(sources), key=lambda text: [int(n) for n in re.findall(r"\d+", text)]):
        match = re.fullmatch(r"(Theorem|Lemma|Proposition|Remark) (\S+)", source)
        noun, numbers = (match[1], [match[2]]) if match else (source, [])
        numbered.setdefault(noun, []).extend(numbers)
    groups = [f"{noun}{'s' * (len(each) > 1)} {joined(each)}".strip() for noun, each in numbered.items()]
    return ", ".join(groups) if len(groups) > 2 else " and ".join(groups)


def capitalised(text: str) -> str:
    """With a capital first letter, unless the text begins with a symbol."""
    return text[0].upper() + text[1:] if re.match(r"[a-z]{2}|a ", text) else text


def sentence(text: str) -> str:
    text = capitalised(text.strip())
    return text if not text or text[-1] in ".!?" else f"{text}."


def spaced(name: str) -> str:
    """A name such as `body_mass_g` in words. An index such as that of X_T is left."""
    return re.sub(r"(?<=[^\W_]{2})_+|_+(?=[^\W_]{2})", " ", name)


def label(text: object) -> str:
    """An axis or a curve in words and symbols, where it came as a key, a column or a parameter."""
    text = str(text)
    if parameter := re.fullmatch(r"(?:parameter )?([a-zA-Z][\w.]*?)(\d*)\[([\d,]+)\]", text):
        group, digits, place = parameter.groups()
        return f"{spaced(group)}{digits.translate(_SUBSCRIPTS)}, entry {place.replace(',', ', ')}"
    return spaced(without_keys(text))


def without_keys(text: str) -> str:
    """With words in place of a spec's dotted keys."""
    keys = r"(?<![\w/`])(problem|data|prior|init|network|training|compute)\.[a-z_]+\b"
    return re.sub(keys, lambda key: KEYS.get(key[0], spaced(key[0]).replace(".", " ")), text)


def setting(value: object) -> str:
    """A key's value, or its several values."""
    if (
        isinstance(value, list)
        and len(numbers := [each for each in value if isinstance(each, int | float)]) > 5
    ):
        others = [each for each in value if each not in numbers]
        return ", ".join([f"{setting(min(numbers))} to {setting(max(numbers))}", *map(setting, others)])
    if isinstance(value, list):
        return ", ".join(map(setting, value))
    if isinstance(value, dict):
        return ", ".join(f"{setting(each)} for {group}" for group, each in value.items())
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return number(value, 4) if is_number else spaced(str(value))  # type: ignore[arg-type]


def typeset(
    text: str, plain: Callable[[str], str], raised: Callable[[str], str], lowered: Callable[[str], str]
) -> str:
    """The text for one medium, whose three functions escape ordinary text, a power and an index."""
    pieces, end = [], 0
    for match in _SCRIPT.finditer(text):
        script = lowered(match[3]) if match[3] else raised(match[1] or match[2])
        pieces += [plain(text[end : match.start()]), script]
        end = match.end()
    return "".join([*pieces, plain(text[end:])])
