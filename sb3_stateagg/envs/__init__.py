"""Wrappers around envs, and the callback that adapts their partition."""
