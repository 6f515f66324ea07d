"""TEMPORARY"""
X: dict = {}
