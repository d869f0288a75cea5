"""What ROOT's vector classes compute from their members, such as `p4.Pt()`, as expressions."""

import re
from collections.abc import Collection
from functools import cache

_CARTESIAN = {
    "Px": "{x}",
    "Py": "{y}",
    "Pz": "{z}",
    "Pt": "hypot({x}, {y})",
    "P": "hypot(hypot({x}, {y}), {z})",
    "Eta": "asinh({z} / hypot({x}, {y}))",
    "Phi": "atan2({y}, {x})",
    "Theta": "atan2(hypot({x}, {y}), {z})",
}
_CYLINDRICAL = {
    "Px": "{pt} * cos({phi})",
    "Py": "{pt} * sin({phi})",
    "Pz": "{pt} * sinh({eta})",
    "Pt": "{pt}",
    "P": "{pt} * cosh({eta})",
    "Eta": "{eta}",
    "Phi": "{phi}",
    "Theta": "atan2(1, sinh({eta}))",
}
_MEMBERS = [
    {"x": "fP.fX", "y": "fP.fY", "z": "fP.fZ", "e": "fE"},
    *(
        {
            key: f"fCoordinates.f{name}"
            for key, name in zip(keys.split(), names.split(), strict=True)
        }
        for keys, names in [
            ("x y z e", "X Y Z T"),
            ("x y z m", "X Y Z M"),
            ("pt eta phi e", "Pt Eta Phi E"),
            ("pt eta phi m", "Pt Eta Phi M"),
            ("x y z", "X Y Z"),
            ("pt eta phi", "Rho Eta Phi"),
        ]
    ),
    {"x": "fX", "y": "fY", "z": "fZ"},
]
_SYNONYMS = {"X": "Px", "Y": "Py", "Z": "Pz", "Perp": "Pt", "Energy": "E", "T": "E", "Mass": "M"}


def vector_quantities(columns: Collection[str]) -> dict[str, str]:
    """For each vector whose members are among `columns`, names like `p4.Pt` and their formulas."""
    formulas: dict[str, str] = {}
    for members in _MEMBERS:
        ending = "." + next(iter(members.values()))
        for vector in [name.removesuffix(ending) for name in columns if name.endswith(ending)]:
            own = {key: f"{vector}.{member}" for key, member in members.items()}
            is_part = vector.rpartition(".")[2] in ("fCoordinates", "fP")
            is_whole = all(name in columns for name in own.values())
            if is_whole and not is_part and f"{vector}.Pt" not in formulas:
                quoted = {key: f"`{name}`" for key, name in own.items()}
                for name, formula in _quantities(members).items():
                    for spelling in (name, name.lower()):
                        formulas[f"{vector}.{spelling}"] = formula.format_map(quoted)
    return formulas


def with_methods_as_names(text: str) -> str:
    """`jets[0].Pt()` and `p4->Pt()` as `jets.Pt[0]` and `p4.Pt`, in a text of the same length."""

    def as_name(match: re.Match[str]) -> str:
        index, quantity = match.groups("")
        return f".{quantity}{index}".ljust(len(match[0])) if quantity else match[0]

    # An index can itself call a method.
    while (changed := _method_call().sub(as_name, text)) != text:
        text = changed
    return text


@cache
def _method_call() -> re.Pattern[str]:
    names = {name for members in _MEMBERS for name in _quantities(members)}
    method = "|".join(sorted(names | set(map(str.lower, names))))
    quoted = "|".join(f"{mark}[^{mark}]*{mark}" for mark in "\"'`")
    return re.compile(rf"{quoted}|(?<=\w)(\[[^][]*\])?(?:\.|->)({method})\(\)")


def _quantities(members: Collection[str]) -> dict[str, str]:
    known = dict(_CARTESIAN if "x" in members else _CYLINDRICAL)
    momentum_squared = f"pow({known['P']}, 2)"
    # ROOT gives a space-like vector a negative mass.
    if "e" in members:
        known["M2"] = f"pow({{e}}, 2) - {momentum_squared}"
        known["M"] = f"sign({known['M2']}) * sqrt(abs({known['M2']}))"
        known["E"] = "{e}"
    elif "m" in members:
        known["M2"] = "{m} * abs({m})"
        known["M"] = "{m}"
        known["E"] = f"sqrt(max({momentum_squared} + {known['M2']}, 0))"
    if "E" in known:
        known["Rapidity"] = f"atanh(({known['Pz']}) / ({known['E']}))"
        known["Et"] = f"{known['E']} * sin({known['Theta']})"
    else:
        known["Mag"] = known["R"] = known["P"]
    return known | {name: known[same] for name, same in _SYNONYMS.items() if same in known}
