"""The penalized model: terms, bases, penalized likelihood, REML and the posterior."""
