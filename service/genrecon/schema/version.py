"""The version of genrecon and of genrecon-client. Their builds read it from here."""

VERSION = "0.1.0"
