"""A latest-value, column-oriented store of prim attributes, and its population from USD."""

from kinestage.stage import population
from kinestage.stage.records import Desc, PopulationDomain, Source, StageInfo
from kinestage.stage.store import Query, Sample, Stage

__all__ = ["Desc", "PopulationDomain", "Query", "Sample", "Source", "Stage", "StageInfo", "population"]
