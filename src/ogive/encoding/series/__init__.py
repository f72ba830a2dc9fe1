"""Series on a regular grid."""
