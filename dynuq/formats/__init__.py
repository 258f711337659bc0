"""Transitions from what users already have. docs/own-data.md describes each source.

A file becomes named columns (files/), of which the options choose a table (columns/). Its rows are put in
order, cut into episodes and paired (steps/pipeline.py). `read` joins the files and adjusts the result.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
