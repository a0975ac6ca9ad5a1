"""The file that holds a fit: ``values`` turns objects into JSON and arrays, ``archive`` zips them.

Reading builds only the types that ``values`` lists and the registered records, and never
unpickles. ``outline`` is a fit without its rows, and ``legacy`` serves formats 1 and 2.
"""
