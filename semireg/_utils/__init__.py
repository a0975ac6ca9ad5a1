"""Small helpers that know no statistics: checks, errors, memory limits, threads and markup."""
