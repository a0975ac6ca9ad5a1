"""Saved files. ``values`` turns objects into JSON and arrays, and ``archive`` zips them.

Reading builds only the types that ``values`` lists and the registered records, and never
unpickles. ``outline`` is a fit without its rows, and ``disclosure`` decides whether that would give
any away. ``old_formats`` holds every reader of an earlier release's files.
"""
