"""Tracing a whole program without changing it. Only this package patches anything global."""
