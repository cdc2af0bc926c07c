"""Times as integer periods on a stated or inferred grid."""
