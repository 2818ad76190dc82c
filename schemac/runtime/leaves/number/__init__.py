"""Quantities, and the codes and epoch times that are stored like them."""
