"""The figures of a report and of a sweep."""

draw_all = None  # until tests/conftest.py sets DYNUQ_FIGURES
