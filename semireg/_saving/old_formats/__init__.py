"""What formats 1 and 2, and the settings of their fits, need: frozen as release 0.2.0 had it.

Those files hold data and settings, so their terms must be built again. Nothing here may change a
number. A record that only these builders still make belongs here too.
"""
