"""The file that holds a fit: ``values`` turns objects into JSON and arrays, ``archive`` zips them.

Reading builds only the types that ``values`` lists, and never unpickles. ``witness`` checks
that the rebuilt fit predicts what the saved one did.
"""
