"""Warnings about a result, each with a code."""
