"""Folders on a disk or in an object store, and the versions of what is kept there."""
