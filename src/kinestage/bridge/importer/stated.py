"""Read the attributes of the two-way table."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kinestage.bridge.attributes import Attribute
from kinestage.bridge.importer.reader import FINITE, NON_NEGATIVE, Reader, Rule, filled
from kinestage.model.schema import Column, Schema
from kinestage.spatial import Arr

INTEGER = Rule("a 32-bit integer", -(2**31), 2**31 - 1)
COUNT = Rule("from 0 to 2**31 - 1", 0, 2**31 - 1)


def read_stated(
    reader: Reader, schema: Schema, rows: Arr, attributes: Iterable[Attribute], units: Mapping[str, Any] = {}
) -> dict[str, Arr]:
    """Return the columns that the attributes state, in SI units. What is not authored is the column's default."""
    return {
        each.key: _read(reader, rows, each, schema.columns[each.key], units[each.unit] if each.unit else 1.0)
        for each in attributes
    }


def _read(reader: Reader, rows: Arr, attribute: Attribute, column: Column, unit: Any) -> Arr:
    name, form, default = attribute.name, attribute.form, column.default
    if form == "token":
        return reader.choice(rows, name, attribute.choices[default], attribute.choices)
    if form == "bool":
        return reader.flags(rows, name, default)
    if form == "solref":
        return reader.solver_pair(rows, name)
    if form == "solimp":
        return reader.impedance(rows, name, unit)
    if form == "span":
        return np.stack([reader.numbers(rows, f"{name}:{end}", 0.0) * unit for end in ("min", "max")], axis=1)
    if form.endswith("[]"):
        return reader.padded(rows, name, default)
    rules = (COUNT, INTEGER) if form.startswith("int") else (NON_NEGATIVE, FINITE)
    return filled(reader.numbers(rows, name, rule=rules[attribute.signed], width=sum(column.shape)) * unit, default)
