"""A statement in TeX as MathML, in pieces that can pass to a new line on a narrow screen."""

import html
from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element, tostring

from latex2mathml.converter import convert_to_element
from markupsafe import Markup

_OPENING, _CLOSING = frozenset("([{"), frozenset(")]}")


def formula(tex: str) -> Markup:
    """TeX that cannot be read is shown as it was written."""
    try:
        (line,) = convert_to_element(tex, display="block")
    except Exception:  # a user's statement may be anything, and the converter's errors have no common class
        return Markup("<code>{}</code>").format(tex)
    for element in line.iter():
        _mend(element)
    return Markup(_pieces(list(line), (_begins_clause, _begins_term, _begins_factor)))


def _mend(element: Element) -> None:
    """Make an element inert, and have a browser set it as TeX would."""
    element.text = html.unescape(element.text or "")  # it holds entities, which writing would escape again
    for attribute in ("href", "style", "class", "id"):
        element.attrib.pop(attribute, None)
    if element.tag == "mo" and element.text in {"|", "‖", "/", *_OPENING, *_CLOSING}:
        element.attrib = {"stretchy": "false", "lspace": "0", "rspace": "0"} | element.attrib


def _begins_clause(element: Element) -> bool:
    return element.text in {*"=≤≥<>≈∝⇒⟹"} or element.get("width") in ("1em", "2em")


def _begins_term(element: Element) -> bool:
    return element.text in {*"+−"}


def _begins_factor(element: Element) -> bool:
    """A group in brackets that grow, a space, an integral or a sum."""
    return element.tag in ("mrow", "mspace") or "".join(element.itertext()).startswith(("∫", "∬", "∑"))


def _pieces(elements: list[Element], cuts: Sequence[Callable[[Element], bool]]) -> str:
    """Pieces within pieces, so that a line breaks inside one only if it is too long by itself."""
    if not cuts:
        body = "".join(tostring(each, encoding="unicode", short_empty_elements=False) for each in elements)
        return f'<math displaystyle="true"><mrow>{body}</mrow></math>'  # Firefox breaks lines outside an mrow
    pieces: list[list[Element]] = [[]]
    depth = 0
    for element in elements:
        if pieces[-1] and not depth and cuts[0](element):
            pieces.append([])
        pieces[-1].append(element)
        if element.tag != "mrow":  # a closing bracket may carry a power
            depth += sum((each.text in _OPENING) - (each.text in _CLOSING) for each in element.iter("mo"))
    for piece in pieces[1:]:
        if piece[0].tag == "mo" and not _begins_factor(piece[0]):
            piece.insert(0, Element("mi"))  # so that the operator is still spaced as one between two things
    return '<span class="piece">' + "".join(_pieces(piece, cuts[1:]) for piece in pieces) + "</span>"
