"""The catalogue and a model's paths as rows, for ``dicomnode kernels``."""

from collections.abc import Sequence

from engine.errors import DicomnodeError, NotConvertible
from engine.kernels.catalogue import Entry
from engine.kernels.conversion import Conversion
from engine.kernels.curves import FREQUENCIES, Curve, frequency_at, response
from engine.kernels.names import parse_kernel, parse_maker
from engine.kernels.repertoire import Repertoire, positions
from engine.kernels.usual import FAMILIES

Row = dict[str, object]


def select(known: Repertoire, words: Sequence[str]) -> list[Entry]:
    """The kernels that the words name: each a kernel, a maker, a use or a grade. With none, all of them."""
    listed = sorted(known.catalogue.entries.values(), key=lambda entry: str(entry.kernel))
    chosen = {} if words else {entry.kernel: entry for entry in listed}
    for word in words:
        maker = None if word.partition(":")[2] else parse_maker(word)
        found = [e for e in listed if word.lower() in (e.use, e.grade) or e.kernel.maker == maker]
        if not found:
            spellings = {parse_kernel(word, entry.kernel.maker) for entry in listed}
            found = list(filter(None, map(known.catalogue.entry, sorted(spellings, key=str))))
        if not found:
            raise DicomnodeError(
                f"found no curve for {word!r}; expected a kernel such as B70f or ge:LUNG, a maker, "
                "head, body, lung, bone or a grade. `dicomnode kernels` lists them all"
            )
        chosen |= {entry.kernel: entry for entry in found}
    return list(chosen.values())


def kernel_row(entry: Entry) -> Row:
    return {
        "kernel": str(entry.kernel),
        "maker": entry.kernel.maker,
        "name": entry.kernel.name,
        "use": entry.use,
        "sharpness": entry.kind,
        "grade": entry.grade,
        "mtf50": round(frequency_at(entry.points, 0.5), 1),
        "mtf10": round(frequency_at(entry.points, 0.1), 1),
        "peak": round(float(response(entry.points).max()), 2),
        "source": entry.source,
        "step_lp_cm": float(FREQUENCIES[1]),
        "response": response(entry.points).round(4).tolist(),
    }


def path_rows(known: Repertoire) -> list[Row]:
    fields = {"soft", "middle", "sharp", "grade", "calibrated"}
    return [path.model_dump(include=fields) for path in known.paths]


def usual_rows(known: Repertoire) -> list[Row]:
    columns = ("maker", "family", "soft", "sharp_in_chest", "sharp_elsewhere")
    families = FAMILIES if known.model.header.catalogue else ()
    return [{column: getattr(family, column) for column in columns} for family in families]


def alias_rows(known: Repertoire) -> list[Row]:
    return [{"kernel": str(name), "same_as": str(real)} for name, real in known.catalogue.aliases.items()]


def conversions(known: Repertoire, entries: Sequence[Entry]) -> list[Conversion]:
    """Both ways between two kernels, if that is how many there are and the model converts between them."""
    if len(entries) != 2:
        return []
    try:
        return [known.between(a.kernel, b.kernel) for a, b in (entries, entries[::-1])]
    except NotConvertible:
        return []


def shown_gain(known: Repertoire, conversion: Conversion) -> Curve | None:
    """None for a pair that the model learned elsewhere, whose gain the catalogue's curves do not give."""
    path = conversion.path
    fitted_alike = not path.calibrated and known.catalogue.grade(*positions(path)) == "measured"
    if conversion.curves is None or (path in known.model.paths and not fitted_alike):
        return None
    return conversion.curves.gain(conversion.alpha, conversion.beta)


def conversion_row(known: Repertoire, conversion: Conversion) -> Row:
    gain = shown_gain(known, conversion)
    return {
        "source": conversion.source_kernel,
        "target": conversion.target_kernel,
        "grade": conversion.grade,
        "highest_gain": None if gain is None else round(float(gain.max()), 1),
    }
