"""Snoek on the wire, beside other servers."""
