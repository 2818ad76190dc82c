"""From a planned package to its files. Python decides, and the templates lay out."""
