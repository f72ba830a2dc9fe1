"""Where plugins are, and the list of those that were found. It imports none of them, and so needs no torch."""

from ogive.catalog.entries import LATER, LOOSE, RESERVED, Catalog, Plugin, Undecided, origin_of
from ogive.catalog.sources import entry_points, loose_files, registers
