"""Trees and a linear model, whose outputs are blended with the network's."""
