"""Where plugins are, and the list of those that were found."""

from ogive.catalog.entries import LATER, LOOSE, RESERVED, Catalog, Plugin, origin_of
from ogive.catalog.sources import entry_points, loose_files, registers
