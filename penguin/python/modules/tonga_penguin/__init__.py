"""Penguin's classes. They record their arguments, and C reads the records.

Names without an underscore are public: a language such as NKI builds its Function from them.
"""
