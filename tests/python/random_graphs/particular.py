"""Recipes for operators that only one format has."""
