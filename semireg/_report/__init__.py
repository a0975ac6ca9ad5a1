"""Summaries, tables and plots: functions of a fitted ``Model``."""
