"""Infos in the layout of Gymnasium's vectors: an array for each key, and under `_key` the worlds that have it."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from kinestage.spatial import Arr

Info: TypeAlias = dict[str, Any]


def add_info(info: Info, entries: Mapping[str, Arr], worlds: Arr) -> None:
    """Give the worlds in a mask their rows of some entries."""
    for key, given in entries.items() if worlds.any() else ():
        values = np.asarray(given)
        if values.shape[:1] != worlds.shape:
            raise ValueError(f"the info's {key!r} must have a row for each of {len(worlds)} worlds, got {values.shape}")
        if key not in info:
            info[key], info[f"_{key}"] = np.zeros(values.shape, values.dtype), np.zeros_like(worlds)
        np.copyto(info[key].T, values.T, where=worlds)
        info[f"_{key}"] |= worlds


def final_info(info: Info, observations: Arr, ended: Arr) -> Info:
    """Return a step's info with all of the worlds that `ended` moved to "final_info", beside their "final_obs"."""
    final, rest = Info(), Info()
    for key in (key for key in info if f"_{key}" in info):
        add_info(final, {key: info[key]}, info[f"_{key}"] & ended)
        add_info(rest, {key: info[key]}, info[f"_{key}"] & ~ended)
    last = np.full(len(ended), None, object)
    last[ended] = np.fromiter(observations[ended], object)
    return rest | {"final_obs": last, "_final_obs": ended.copy(), "final_info": final, "_final_info": ended.copy()}


def only_world(info: Info) -> Info:
    """Return the info of a vector of one world as that of a plain environment."""
    return {key: values[0] for key, values in info.items() if f"_{key}" in info}
