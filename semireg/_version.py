"""The release number, which the build and every saved fit read from here."""

__version__ = "0.4.0"
