"""Artifacts on disk: written aside and renamed, stamped with a format version, never pickled."""
