"""MuJoCo's equations, as functions of a model `m` and its data `d`. Nothing here knows an address."""
