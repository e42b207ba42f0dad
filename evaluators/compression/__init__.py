"""Making a trained network smaller or larger. Each method turns a `Model` into a new `Model`.

A unit is a set of channels, in one layer or several, that can only be removed together. A channel
group is the units that make up one width, and its readers are the layers that sum over it. The
sensitivity of a change is an estimate of the Kullback-Leibler divergence that it causes in the
model's predictions.
"""
